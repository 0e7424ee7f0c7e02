// A kernel, taken together with all the functions that it calls.
#pragma once
#include "ptx/code.h"

namespace standin {

struct Kernel {
    const Function *function = nullptr;
    std::string refusal;
    std::map<int, size_t> shared_offsets;  // By the variable's number.
    size_t static_shared_bytes = 0;
    size_t dynamic_shared_offset = 0;
};

Kernel link_kernel(const Function &function, const Module &module);

}  // namespace standin
