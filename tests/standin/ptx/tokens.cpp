#include "ptx/tokens.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "ptx/code.h"

namespace standin {
namespace {

constexpr std::string_view LINE_ENDS("\n\0", 2);  // A CUBIN keeps its PTX with a zero after each line.

struct NamedType {
    std::string_view name;
    Type type;
};

constexpr NamedType TYPES[] = {
    {"pred", {Kind::unsigned_integer, 1}},  {"b8", {Kind::unsigned_integer, 8}},
    {"b16", {Kind::unsigned_integer, 16}},  {"b32", {Kind::unsigned_integer, 32}},
    {"b64", {Kind::unsigned_integer, 64}},  {"u8", {Kind::unsigned_integer, 8}},
    {"u16", {Kind::unsigned_integer, 16}},  {"u32", {Kind::unsigned_integer, 32}},
    {"u64", {Kind::unsigned_integer, 64}},  {"s8", {Kind::signed_integer, 8}},
    {"s16", {Kind::signed_integer, 16}},    {"s32", {Kind::signed_integer, 32}},
    {"s64", {Kind::signed_integer, 64}},    {"f16", {Kind::ieee_float, 16}},
    {"f32", {Kind::ieee_float, 32}},        {"f64", {Kind::ieee_float, 64}},
    {"f16x2", {Kind::ieee_float, 16, 2}},   {"bf16", {Kind::brain_float, 16}},
    {"bf16x2", {Kind::brain_float, 16, 2}},
};

bool is_in_word(unsigned char letter) {
    return std::isalnum(letter) || letter == '_' || letter == '$' || letter == '%' || letter == '.';
}

// Returns the length of the word, string, comment or sign with which the text starts.
size_t first_length(std::string_view text) {
    if (text.starts_with("//")) return std::min(text.find_first_of(LINE_ENDS), text.size());
    if (text.starts_with("/*")) return std::min(text.find("*/"), text.size() - 2) + 2;
    if (text.starts_with('"')) return std::min(text.find('"', 1), text.size() - 1) + 1;
    size_t length = 0;
    while (length < text.size()) {
        if (is_in_word(text[length])) {
            length++;
        } else if (text.substr(length).starts_with("::")) {
            length += 2;
        } else {
            break;
        }
    }
    return std::max<size_t>(length, 1);
}

// `0f` and `0d` are followed by the bits of a float or a double.
std::optional<double> parse_real(std::string_view token) {
    std::string text(token);
    char mark = text.size() > 2 ? std::tolower(text[1]) : 0;
    if (mark == 'f') return std::bit_cast<float>(u32(std::strtoull(text.c_str() + 2, nullptr, 16)));
    if (mark == 'd') return std::bit_cast<double>(u64(std::strtoull(text.c_str() + 2, nullptr, 16)));
    if (text.find('.') != text.npos) return std::strtod(text.c_str(), nullptr);
    return std::nullopt;
}

}  // namespace

Tokens::Tokens(std::string_view text) {
    while (!text.empty()) {
        std::string_view token = text.substr(0, first_length(text));
        bool is_comment = token.starts_with("//") || token.starts_with("/*");
        if (token == ".loc" || token == ".file") {
            token = text.substr(0, text.find_first_of(LINE_ENDS));
        } else if (token[0] > ' ' && !is_comment) {
            tokens_.push_back(token);
        }
        text.remove_prefix(token.size());
    }
}

std::string_view Tokens::peek(size_t ahead) const {
    if (position_ + ahead >= tokens_.size()) return "";
    return tokens_[position_ + ahead];
}

std::string_view Tokens::take() {
    if (at_end()) throw Unsupported{"PTX that ends early"};
    return tokens_[position_++];
}

bool Tokens::take_if(std::string_view token) {
    if (peek() != token) return false;
    position_++;
    return true;
}

void Tokens::skip_past(std::string_view token) {
    while (!take_if(token)) take();
}

bool is_number(std::string_view token) { return token == "-" || (!token.empty() && std::isdigit(token[0])); }

u64 parse_integer(std::string_view token) { return std::strtoull(std::string(token).c_str(), nullptr, 0); }

u64 take_number(Tokens &tokens, Type type) {
    bool is_negative = tokens.take_if("-");
    std::string_view token = tokens.take();
    std::optional<double> real = parse_real(token);
    if (!real) return is_negative ? -parse_integer(token) : parse_integer(token);
    if (!type.is_float()) type = {Kind::ieee_float, std::tolower(token[1]) == 'f' ? 32 : type.bits};
    return to_bits(is_negative ? -*real : *real, type);
}

std::optional<Type> parse_type(std::string_view word) {
    for (const NamedType &named : TYPES) {
        if (named.name == word) return named.type;
    }
    return std::nullopt;
}

}  // namespace standin
