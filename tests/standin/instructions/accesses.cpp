// Loads, stores and atomics. One thread runs at a time, so every access is atomic and is seen at once.
#include <algorithm>
#include <cstring>

#include "instructions/definitions.h"

namespace standin {
namespace {

// Shared and local addresses may be kept in 32 bits. Those of other spaces are generic already.
u64 generic_address(const Thread &thread, const Instruction &instruction) {
    u64 address = thread.raw(instruction, 0);
    if (instruction.has("shared")) return SHARED_WINDOW + u32(address);
    if (instruction.has("local")) return LOCAL_WINDOW + u32(address);
    return address;
}

void cvta(Thread &thread, const Instruction &instruction) {
    u64 address = generic_address(thread, instruction);
    if (instruction.has("to") && instruction.has("shared")) address -= SHARED_WINDOW;
    thread.write(instruction, address);
}

void isspacep(Thread &thread, const Instruction &instruction) {
    u64 window = thread.raw(instruction, 0) >> WINDOW_SHIFT << WINDOW_SHIFT;
    if (instruction.has("global")) thread.write(instruction, window == 0);
    if (instruction.has("shared")) thread.write(instruction, window == SHARED_WINDOW);
    if (instruction.has("local")) thread.write(instruction, window == LOCAL_WINDOW);
}

// The commonest size is spelt out, so that it becomes a single move.
u64 read_bytes(const char *bytes, size_t size) {
    u64 value = 0;
    if (size == 4) {
        std::memcpy(&value, bytes, 4);
    } else {
        std::memcpy(&value, bytes, size);
    }
    return value;
}

void ld(Thread &thread, const Instruction &instruction) {
    size_t size = instruction.type.bytes();
    size_t count = instruction.results.size();
    const char *bytes = thread.reach(generic_address(thread, instruction), size * count);
    for (size_t index = 0; index < count; index++) {
        thread.write(instruction, extend(read_bytes(bytes + index * size, size), instruction.type), index);
    }
}

void st(Thread &thread, const Instruction &instruction) {
    size_t size = instruction.type.bytes();
    size_t count = instruction.inputs.size() - 1;
    char *bytes = thread.reach(generic_address(thread, instruction), size * count);
    for (size_t index = 0; index < count; index++) {
        u64 value = thread.raw(instruction, 1 + index);
        std::memcpy(bytes + index * size, &value, size);
    }
}

u64 updated_floats(u64 old, const Thread &thread, const Instruction &instruction, int input) {
    Type type = instruction.type;
    u64 result = 0;
    for (int part = 0; part < type.packed; part++) {
        double sum = to_real(old >> part * type.bits, type) + read_real(thread, instruction, input, part);
        result |= to_bits(sum, type) << part * type.bits;
    }
    return result;
}

u64 updated_integer(u64 old, const Thread &thread, const Instruction &instruction, int input) {
    old = extend(old, instruction.type);
    u64 value = thread.integer(instruction, input);
    if (instruction.has("exch")) return value;
    if (instruction.has("cas")) return old == value ? thread.raw(instruction, input + 1) : old;
    if (instruction.has("inc")) return old >= value ? 0 : old + 1;
    if (instruction.has("dec")) return old == 0 || old > value ? value : old - 1;
    return combine(old, value, instruction);
}

// `red` is the same with no result.
template <u64 (*updated)(u64, const Thread &, const Instruction &, int)>
void atom(Thread &thread, const Instruction &instruction) {
    size_t size = instruction.type.bytes();
    size_t count = instruction.has("cas") ? 1 : instruction.inputs.size() - 1;
    char *bytes = thread.reach(generic_address(thread, instruction), size * count);
    for (size_t index = 0; index < count; index++) {
        u64 old = read_bytes(bytes + index * size, size);
        u64 value = updated(old, thread, instruction, 1 + index);
        std::memcpy(bytes + index * size, &value, size);
        if (index < instruction.results.size()) thread.write(instruction, old, index);
    }
}

// The copy is made at once. A fourth input says how many bytes to read, or to read none, and the rest become zero.
void cp_async(Thread &thread, const Instruction &instruction) {
    size_t size = thread.raw(instruction, 2);
    size_t wanted = size;
    if (instruction.inputs.size() > 3 && instruction.inputs[3].is_predicate) {
        wanted = thread.predicate(instruction, 3) ? 0 : size;
    } else if (instruction.inputs.size() > 3) {
        wanted = std::min<size_t>(u32(thread.raw(instruction, 3)), size);
    }
    u64 source = thread.raw(instruction, 1);
    if (wanted && source % size) throw Fault::misaligned_address;
    char *to = thread.reach(generic_address(thread, instruction), size);
    for (size_t index = 0; index < size; index++) to[index] = index < wanted ? *thread.reach(source + index, 1) : 0;
}

constexpr std::string_view PLAIN_ACCESS = "global const shared local param volatile v2 v4";
constexpr std::string_view INTEGER_ATOMIC = "global shared add min max inc dec and or xor exch cas";
constexpr std::string_view FLOAT_ATOMIC = "global shared add v2 v4";

constexpr Definition ACCESS_TABLE[] = {
    {"cvta", cvta, "to global const shared local param"},
    {"isspacep", isspacep, "global shared local"},
    {"ld", ld, PLAIN_ACCESS},
    {"ldu", ld, PLAIN_ACCESS},
    {"st", st, PLAIN_ACCESS},
    {"atom", atom<updated_integer>, INTEGER_ATOMIC, Takes::integers},
    {"red", atom<updated_integer>, INTEGER_ATOMIC, Takes::integers},
    {"atom", atom<updated_floats>, FLOAT_ATOMIC, Takes::floats},
    {"red", atom<updated_floats>, FLOAT_ATOMIC, Takes::floats},
    {"cp.async", cp_async, "shared global"},
    {"cp.async.commit_group", do_nothing},
    {"cp.async.wait_group", do_nothing},
    {"cp.async.wait_all", do_nothing},
    {"prefetch", do_nothing, "global local"},
    {"membar", do_nothing},
    {"fence", do_nothing},
};

}  // namespace

const Definitions ACCESS_INSTRUCTIONS = ACCESS_TABLE;

}  // namespace standin
