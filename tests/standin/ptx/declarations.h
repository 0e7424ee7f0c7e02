// What PTX says of a variable or a parameter, such as `.align 4 .b8 tile[1024]`.
#pragma once
#include "ptx/code.h"
#include "ptx/tokens.h"

namespace standin {

struct Declaration {
    std::string name;
    Type type;
    size_t size = 0;  // Zero for an array with no length.
    size_t alignment = 0;
};

Declaration take_declaration(Tokens &tokens);

// Puts something at the next aligned offset from `end`, and moves `end` past it.
Place place_after(size_t &end, size_t size, size_t alignment);

}  // namespace standin
