// A GPU thread is its registers and a program counter, so it can stop at a barrier with no help from the host's
// threads.
#pragma once
#include "device/launch.h"

namespace standin {

// The lanes that run a warp's instruction together, and the first input of each from before any of them ran it.
struct Meeting {
    u32 lanes = 0;
    u64 offers[WARP_SIZE] = {};

    bool includes(int lane) const { return lanes >> lane & 1; }
};

struct Block {
    Launch &launch;
    std::vector<char> shared;
    Meeting meeting = {};
    int at_barrier = 0;
    int true_at_barrier = 0;  // How many of those brought a true predicate.
};

// What a thread goes back to when a device function returns.
struct Caller {
    const Function *function;
    const Instruction *call;
    std::vector<u64> registers;
    size_t local_bytes;
};

struct Thread {
    enum State { running, waiting_for_warp, waiting_for_block, done };

    State state = running;
    const Instruction *next = nullptr;
    const Function *function = nullptr;
    Block *block = nullptr;
    std::vector<u64> registers;
    std::vector<char> local;  // The frames of its functions.
    std::vector<Caller> callers;
    bool carry = false;

    u64 value(const Operand &operand) const { return registers[operand.slot] + operand.plus; }
    u64 raw(const Instruction &instruction, int input) const { return value(instruction.inputs[input]); }
    u64 integer(const Instruction &instruction, int input) const {
        return extend(raw(instruction, input), instruction.type);
    }
    bool predicate(const Instruction &instruction, int input) const { return raw(instruction, input) & 1; }
    void write(const Instruction &instruction, u64 value, int result = 0) {
        registers[instruction.results[result].slot] = value;
    }

    int lane() const { return registers[LANE_ID]; }
    const Instruction &stopped_at() const { return next[-1]; }

    // Starts a function in a new frame. The fixed registers keep their values.
    void enter(const Function &entered);

    // Returns the bytes at a generic address, or throws a Fault.
    char *reach(u64 address, size_t size);
};

}  // namespace standin
