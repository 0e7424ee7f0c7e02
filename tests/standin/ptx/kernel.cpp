#include "ptx/kernel.h"

#include <algorithm>

#include "ptx/declarations.h"

namespace standin {
namespace {

void gather_callees(const Function &function, std::vector<const Function *> &found) {
    if (std::find(found.begin(), found.end(), &function) != found.end()) return;
    found.push_back(&function);
    for (const Instruction &instruction : function.code) {
        if (instruction.callee) gather_callees(*instruction.callee, found);
    }
}

// The static variables come first. All `extern __shared__` arrays start at one place after them.
void lay_out_shared(Kernel &kernel, const Module &module) {
    size_t dynamic_alignment = 1;
    for (auto &[number, offset] : kernel.shared_offsets) {
        const SharedVariable &variable = module.shared_variables[number];
        if (variable.size) {
            offset = place_after(kernel.static_shared_bytes, variable.size, variable.alignment).offset;
        } else {
            dynamic_alignment = std::max(dynamic_alignment, variable.alignment);
        }
    }
    kernel.dynamic_shared_offset = round_up(kernel.static_shared_bytes, dynamic_alignment);
    for (auto &[number, offset] : kernel.shared_offsets) {
        if (!module.shared_variables[number].size) offset = kernel.dynamic_shared_offset;
    }
}

}  // namespace

Kernel link_kernel(const Function &function, const Module &module) {
    Kernel kernel{.function = &function};
    std::vector<const Function *> reached;
    gather_callees(function, reached);
    for (const Function *each : reached) {
        if (kernel.refusal.empty()) kernel.refusal = each->refusal;
        for (const auto &[number, slot] : each->shared_slots) kernel.shared_offsets[number] = 0;
    }
    lay_out_shared(kernel, module);
    return kernel;
}

}  // namespace standin
