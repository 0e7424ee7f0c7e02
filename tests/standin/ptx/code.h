// A module's PTX, after parsing: names have become numbers, and each instruction points to the function that runs it.
#pragma once
#include <map>
#include <string>
#include <vector>

#include "device/values.h"
#include "ptx/modifiers.h"

namespace standin {

constexpr int WARP_SIZE = 32;

// The top byte of a generic address says which memory it is in. It is zero for device memory.
constexpr int WINDOW_SHIFT = 56;
constexpr u64 SHARED_WINDOW = 1ull << WINDOW_SHIFT;
constexpr u64 LOCAL_WINDOW = 2ull << WINDOW_SHIFT;
constexpr u64 PARAMETER_WINDOW = 3ull << WINDOW_SHIFT;

// The registers that every function starts with. Those with an x, a y and a z take three places.
enum FixedRegister {
    ZERO,
    DISCARD,
    FRAME,  // The address of the function's local variables.
    TID,
    NTID = TID + 3,
    CTAID = NTID + 3,
    NCTAID = CTAID + 3,
    LANE_ID = NCTAID + 3,
    WARP_ID,
    LANES_EQUAL,
    LANES_BELOW,
    LANES_UP_TO,
    LANES_ABOVE,
    LANES_FROM,
    DYNAMIC_SHARED_SIZE,
    FIXED_REGISTERS
};

// Its value is a register plus a number, which covers `%r1`, `4` and `[%rd1+4]`. A predicate is its lowest bit, so
// `!%p1` is `%p1` plus one.
struct Operand {
    int slot = ZERO;
    bool is_predicate = false;
    u64 plus = 0;
};

// How two values can compare. A comparison is the set of outcomes for which it is true.
enum Order { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

// Who must have arrived before an instruction can run.
enum class Waits {
    never,
    for_members,  // The lanes in the mask that is its last operand.
    for_warp,     // Those lanes of the warp that come this way.
    for_block,
};

struct Thread;
struct Function;
struct Instruction;
using Handler = void (*)(Thread &, const Instruction &);

struct Instruction {
    Handler run = nullptr;
    Handler inner = nullptr;  // The work itself, where `run` first waits or sets a rounding mode.
    Operand guard = {.plus = 1};
    Type type;        // The last type in its name.
    Type first_type;  // That of the result, where the name has two.
    Modifiers modifiers;
    int true_orders = 0;
    Waits waits = Waits::never;
    std::vector<Operand> results;
    std::vector<Operand> inputs;  // With the elements of a vector one after another.
    std::vector<size_t> jumps;    // Positions in the function's code.
    const Function *callee = nullptr;
    std::string name;

    bool has(Modifier modifier) const { return modifiers[modifier.number]; }
};

struct Place {
    size_t offset;
    size_t size;
};

struct SharedVariable {
    size_t size;  // Zero for `extern __shared__`.
    size_t alignment;
};

// A kernel or a device function.
struct Function {
    std::string name;
    bool is_kernel = false;
    std::string refusal;  // The first thing in it that the stand-in cannot run.
    std::vector<Instruction> code;
    int slots = FIXED_REGISTERS;
    size_t frame_bytes = 0;
    std::vector<Place> parameters;  // A kernel's are in the launch, and a device function's in its frame.
    std::vector<Place> returned;
    size_t parameter_bytes = 0;
    u64 launch_bound = 0;
    // Kernels lay out shared memory differently, so each variable's address comes in a register. By variable's number.
    std::map<int, int> shared_slots;
};

struct Module {
    std::map<std::string, Function> functions;
    std::map<std::string, Place> variables;  // The offsets are device addresses.
    std::vector<SharedVariable> shared_variables;
};

// Thrown for PTX that the stand-in does not know.
struct Unsupported {
    std::string what;
};

}  // namespace standin
