// Branches, calls, and the ways in which a thread ends.
#include <cstring>

#include "instructions/definitions.h"

namespace standin {
namespace {

constexpr size_t DEEPEST_CALL = 1000;

void bra(Thread &thread, const Instruction &instruction) { thread.next = &thread.function->code[instruction.jumps[0]]; }

void brx(Thread &thread, const Instruction &instruction) {
    u32 choice = thread.raw(instruction, 0);
    if (choice >= instruction.jumps.size()) throw Fault::trap;
    thread.next = &thread.function->code[instruction.jumps[choice]];
}

char *in_frame(Thread &thread, const std::vector<u64> &registers, size_t offset) {
    return thread.local.data() + (registers[FRAME] - LOCAL_WINDOW) + offset;
}

// Arguments and results are variables in the caller's frame, and are copied to and from the callee's.
void call(Thread &thread, const Instruction &instruction) {
    if (thread.callers.size() == DEEPEST_CALL) throw Fault::illegal_address;
    thread.callers.push_back({.function = thread.function, .call = &instruction, .local_bytes = thread.local.size()});
    Caller &caller = thread.callers.back();
    caller.registers.swap(thread.registers);
    thread.registers.assign(caller.registers.begin(), caller.registers.begin() + FIXED_REGISTERS);
    thread.enter(*instruction.callee);
    for (size_t index = 0; index < instruction.inputs.size(); index++) {
        Place place = instruction.callee->parameters[index];
        const char *argument = in_frame(thread, caller.registers, instruction.inputs[index].plus);
        std::memcpy(in_frame(thread, thread.registers, place.offset), argument, place.size);
    }
}

void end_thread(Thread &thread, const Instruction &) { thread.state = Thread::done; }

void ret(Thread &thread, const Instruction &instruction) {
    if (thread.callers.empty()) return end_thread(thread, instruction);
    Caller &caller = thread.callers.back();
    for (size_t index = 0; index < caller.call->results.size(); index++) {
        Place place = thread.function->returned[index];
        char *result = in_frame(thread, caller.registers, caller.call->results[index].plus);
        std::memcpy(result, in_frame(thread, thread.registers, place.offset), place.size);
    }
    thread.registers.swap(caller.registers);
    thread.local.resize(caller.local_bytes);
    thread.function = caller.function;
    thread.next = caller.call + 1;
    thread.callers.pop_back();
}

void trap(Thread &, const Instruction &) { throw Fault::trap; }

void fail_assertion(Thread &, const Instruction &) { throw Fault::failed_assertion; }

constexpr Definition CONTROL_TABLE[] = {
    {"bra", bra, "uni"},
    {"brx.idx", brx, "uni"},
    {"call", call, "uni"},
    {"ret", ret, "uni"},
    {"exit", end_thread},
    {"trap", trap},
    {"nanosleep", do_nothing},
    {"__assertfail", fail_assertion},  // The whole body of the driver's function of that name.
};

}  // namespace

const Definitions CONTROL_INSTRUCTIONS = CONTROL_TABLE;

}  // namespace standin
