// Splits PTX into words and signs, and reads its numbers and types.
#pragma once
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "device/values.h"

namespace standin {

// A word keeps its dots, as in `ld.global.f32`. Comments and line information are left out.
class Tokens {
  public:
    explicit Tokens(std::string_view text);

    bool at_end() const { return position_ == tokens_.size(); }
    std::string_view peek(size_t ahead = 0) const;  // Empty after the end.
    std::string_view take();
    bool take_if(std::string_view token);
    void skip_past(std::string_view token);

  private:
    std::vector<std::string_view> tokens_;
    size_t position_ = 0;
};

bool is_number(std::string_view token);
u64 parse_integer(std::string_view token);
// Takes a number, with its sign if it has one, and returns its bits. A float is converted to a float `type`.
u64 take_number(Tokens &tokens, Type type);
std::optional<Type> parse_type(std::string_view word);

}  // namespace standin
