#include "device/thread.h"

#include "device/memory.h"

namespace standin {
namespace {

constexpr size_t FRAME_ALIGNMENT = 64;
constexpr char FRESH_LOCAL_BYTE = '\xFF';  // As floats, these are NaN.

char *within(std::vector<char> &bytes, u64 offset, size_t size) {
    return offset + size <= bytes.size() ? bytes.data() + offset : nullptr;
}

}  // namespace

void Thread::enter(const Function &entered) {
    size_t frame = round_up(local.size(), FRAME_ALIGNMENT);
    local.resize(frame + entered.frame_bytes, FRESH_LOCAL_BYTE);
    registers.resize(entered.slots);
    registers[FRAME] = LOCAL_WINDOW + frame;
    for (const auto &[variable, slot] : entered.shared_slots) {
        registers[slot] = block->launch.kernel->shared_offsets.at(variable);
    }
    function = &entered;
    next = entered.code.data();
}

char *Thread::reach(u64 address, size_t size) {
    if (address & (size - 1)) throw Fault::misaligned_address;
    u64 offset = low_bits(address, WINDOW_SHIFT);
    char *bytes;
    switch (address - offset) {
        case SHARED_WINDOW: bytes = within(block->shared, offset, size); break;
        case LOCAL_WINDOW: bytes = within(local, offset, size); break;
        case PARAMETER_WINDOW: bytes = within(block->launch.parameters, offset, size); break;
        default: bytes = memory::bytes_at(address, size);
    }
    if (!bytes) throw Fault::illegal_address;
    return bytes;
}

}  // namespace standin
