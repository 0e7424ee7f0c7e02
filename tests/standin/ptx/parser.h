#pragma once
#include "ptx/code.h"

namespace standin {

// Fills the module and allocates its variables. The real assembler has accepted the text, so its syntax is trusted.
// What is unsupported inside a function becomes that function's refusal. Anything else throws Unsupported.
void parse_module(std::string_view text, Module &module);

}  // namespace standin
