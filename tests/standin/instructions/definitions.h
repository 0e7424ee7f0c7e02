// The instruction set. Each file in this folder ends with a table of the instructions that it defines.
#pragma once
#include <span>

#include "device/thread.h"

namespace standin {

enum class Takes { any_type, integers, floats };

struct Definition {
    std::string_view name;
    Handler run;
    std::string_view modifiers = "";  // Those that `run` obeys, with spaces between. Any other is refused.
    Takes takes = Takes::any_type;
    Waits waits = Waits::never;
};

using Definitions = std::span<const Definition>;

extern const Definitions ACCESS_INSTRUCTIONS;
extern const Definitions BIT_INSTRUCTIONS;
extern const Definitions COLLECTIVE_INSTRUCTIONS;
extern const Definitions COMPARISON_INSTRUCTIONS;
extern const Definitions CONTROL_INSTRUCTIONS;
extern const Definitions CONVERSION_INSTRUCTIONS;
extern const Definitions FLOAT_INSTRUCTIONS;
extern const Definitions INTEGER_INSTRUCTIONS;

// Turns a name such as `mul.wide.s32` into an instruction that lacks only its operands, or throws Unsupported.
Instruction decode(std::string_view name);

void read_clock(Thread &thread, const Instruction &instruction);
inline void do_nothing(Thread &, const Instruction &) {}

// Read and make one float, obeying `ftz`, `sat` and `relu`. `part` chooses a half of a packed register.
double read_real(const Thread &thread, const Instruction &instruction, int input, int part = 0);
u64 finish_real(double value, Type type, const Instruction &instruction);

// Combines two extended values by the instruction's `add`, `min`, `max`, `and`, `or` or `xor`.
u64 combine(u64 a, u64 b, const Instruction &instruction);

}  // namespace standin
