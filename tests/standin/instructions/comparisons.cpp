// Comparing, and choosing by the outcome.
#include <cmath>

#include "instructions/definitions.h"

namespace standin {
namespace {

Order order_of_inputs(const Thread &thread, const Instruction &instruction, int part) {
    if (instruction.type.is_float()) {
        double a = read_real(thread, instruction, 0, part);
        double b = read_real(thread, instruction, 1, part);
        if (std::isunordered(a, b)) return UNORDERED;
        if (a == b) return EQUAL;
        return a < b ? LESS : GREATER;
    }
    u64 a = thread.integer(instruction, 0);
    u64 b = thread.integer(instruction, 1);
    if (a == b) return EQUAL;
    return is_less(a, b, instruction.type) ? LESS : GREATER;
}

bool holds(const Thread &thread, const Instruction &instruction, int part) {
    return order_of_inputs(thread, instruction, part) & instruction.true_orders;
}

// A third input is a predicate, to be joined to the outcome by `and`, `or` or `xor`.
bool joined(bool outcome, const Thread &thread, const Instruction &instruction) {
    if (instruction.inputs.size() < 3) return outcome;
    return combine(outcome, thread.predicate(instruction, 2), instruction);
}

// A second result is the opposite outcome, or for packed inputs that of their upper halves.
void setp(Thread &thread, const Instruction &instruction) {
    bool outcome = holds(thread, instruction, 0);
    bool first = joined(outcome, thread, instruction);
    if (instruction.results.size() > 1) {
        bool other = instruction.type.packed > 1 ? holds(thread, instruction, 1) : !outcome;
        thread.write(instruction, joined(other, thread, instruction), 1);
    }
    thread.write(instruction, first);
}

// True is 1.0 as a float, and all ones as an integer.
void set(Thread &thread, const Instruction &instruction) {
    Type to = instruction.first_type;
    int width = instruction.type.packed > 1 ? instruction.type.bits : to.bits;
    u64 truth = to.is_float() ? to_bits(1, to) : low_bits(~0ull, width);
    u64 result = 0;
    for (int part = 0; part < instruction.type.packed; part++) {
        if (joined(holds(thread, instruction, part), thread, instruction)) result |= truth << part * width;
    }
    thread.write(instruction, result);
}

void selp(Thread &thread, const Instruction &instruction) {
    thread.write(instruction, thread.raw(instruction, thread.predicate(instruction, 2) ? 0 : 1));
}

void slct(Thread &thread, const Instruction &instruction) {
    bool takes_first = i64(thread.integer(instruction, 2)) >= 0;
    if (instruction.type.is_float()) takes_first = read_real(thread, instruction, 2) >= 0;
    thread.write(instruction, thread.raw(instruction, takes_first ? 0 : 1));
}

constexpr Definition COMPARISON_TABLE[] = {
    {"setp", setp, "and or xor ftz"},
    {"set", set, "and or xor ftz"},
    {"selp", selp},
    {"slct", slct, "ftz"},
};

}  // namespace

const Definitions COMPARISON_INSTRUCTIONS = COMPARISON_TABLE;

}  // namespace standin
