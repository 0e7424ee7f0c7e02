// Moving values between registers and between types.
#include <algorithm>
#include <cmath>

#include "instructions/definitions.h"

namespace standin {
namespace {

// With braces on one side, it packs several registers into one or unpacks one into several.
void mov(Thread &thread, const Instruction &instruction) {
    int inputs = instruction.inputs.size();
    int results = instruction.results.size();
    if (inputs == 1 && results == 1) return thread.write(instruction, thread.raw(instruction, 0));
    int width = instruction.type.bits / std::max(inputs, results);
    u64 whole = inputs == 1 ? thread.raw(instruction, 0) : 0;
    for (int part = 0; part < inputs; part++) whole |= low_bits(thread.raw(instruction, part), width) << part * width;
    for (int part = 0; part < results; part++) thread.write(instruction, whole >> part * width, part);
}

// A long double holds every 64-bit integer exactly.
long double exact_integer(const Thread &thread, const Instruction &instruction) {
    u64 value = thread.integer(instruction, 0);
    if (instruction.type.is_signed()) return i64(value);
    return value;
}

u64 saturated(long double value, Type type) {
    if (std::isnan(value)) return 0;
    long double limit = std::ldexp(1.0L, type.bits - type.is_signed());
    value = std::clamp(value, type.is_signed() ? -limit : 0, limit - 1);
    return value < 0 ? u64(i64(value)) : u64(value);
}

u64 convert_integer(const Thread &thread, const Instruction &instruction) {
    Type to = instruction.first_type;
    if (to.is_float()) {
        long double value = exact_integer(thread, instruction);
        return finish_real(to.bits == 32 ? double(float(value)) : double(value), to, instruction);
    }
    if (instruction.has("sat")) return saturated(exact_integer(thread, instruction), to);
    return extend(thread.integer(instruction, 0), to);
}

u64 convert_float(const Thread &thread, const Instruction &instruction, int input) {
    double value = read_real(thread, instruction, input);
    if (instruction.has("rni")) value = std::nearbyint(value);
    if (instruction.has("rzi")) value = std::trunc(value);
    if (instruction.has("rmi")) value = std::floor(value);
    if (instruction.has("rpi")) value = std::ceil(value);
    if (instruction.first_type.is_float()) return finish_real(value, instruction.first_type, instruction);
    return saturated(value, instruction.first_type);
}

void cvt(Thread &thread, const Instruction &instruction) {
    if (!instruction.type.is_float()) return thread.write(instruction, convert_integer(thread, instruction));
    u64 result = convert_float(thread, instruction, 0);
    if (instruction.first_type.packed > 1) {
        result = result << instruction.first_type.bits | convert_float(thread, instruction, 1);
    }
    thread.write(instruction, result);
}

constexpr Definition CONVERSION_TABLE[] = {
    {"mov", mov},
    {"cvt", cvt, "rz rm rp rni rzi rmi rpi ftz sat relu"},
};

}  // namespace

const Definitions CONVERSION_INSTRUCTIONS = CONVERSION_TABLE;

void read_clock(Thread &thread, const Instruction &instruction) { thread.write(instruction, ticks); }

}  // namespace standin
