#include "ptx/declarations.h"

#include <algorithm>

namespace standin {

Declaration take_declaration(Tokens &tokens) {
    Declaration declaration;
    bool is_pointer = false;  // What follows `.ptr` describes the memory that it points to.
    while (tokens.peek().starts_with('.')) {
        std::string_view word = tokens.take();
        if (word == ".align") {
            size_t alignment = parse_integer(tokens.take());
            if (!is_pointer) declaration.alignment = alignment;
        } else if (word.starts_with(".ptr")) {
            is_pointer = true;
        } else if (std::optional<Type> type = parse_type(word.substr(1))) {
            declaration.type = *type;
        } else if (!is_pointer) {
            throw Unsupported{std::string(word)};
        }
    }
    declaration.name = tokens.take();
    declaration.size = declaration.type.bytes();
    declaration.alignment = std::max(declaration.alignment, declaration.size);
    while (tokens.take_if("[")) {
        declaration.size *= tokens.peek() == "]" ? 0 : parse_integer(tokens.take());
        tokens.skip_past("]");
    }
    return declaration;
}

Place place_after(size_t &end, size_t size, size_t alignment) {
    Place place{.offset = round_up(end, alignment), .size = size};
    end = place.offset + size;
    return place;
}

}  // namespace standin
