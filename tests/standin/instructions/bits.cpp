// Logic, shifts and bit fields.
#include <algorithm>
#include <cstdlib>

#include "instructions/definitions.h"

namespace standin {
namespace {

void bit_and(Thread &thread, const Instruction &instruction) {
    thread.write(instruction, thread.raw(instruction, 0) & thread.raw(instruction, 1));
}

void bit_or(Thread &thread, const Instruction &instruction) {
    thread.write(instruction, thread.raw(instruction, 0) | thread.raw(instruction, 1));
}

void bit_xor(Thread &thread, const Instruction &instruction) {
    thread.write(instruction, thread.raw(instruction, 0) ^ thread.raw(instruction, 1));
}

void bit_not(Thread &thread, const Instruction &instruction) { thread.write(instruction, ~thread.raw(instruction, 0)); }

void cnot(Thread &thread, const Instruction &instruction) {
    thread.write(instruction, thread.integer(instruction, 0) == 0);
}

// The fourth input is a truth table, with a row for each way in which three bits can be set.
void lop3(Thread &thread, const Instruction &instruction) {
    u64 a = thread.raw(instruction, 0);
    u64 b = thread.raw(instruction, 1);
    u64 c = thread.raw(instruction, 2);
    u64 result = 0;
    for (int row = 0; row < 8; row++) {
        if (thread.raw(instruction, 3) >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    thread.write(instruction, result);
}

u64 shifted_left(u64 value, u32 count) { return count < 64 ? value << count : 0; }

u64 shifted_right(u64 value, u32 count, Type type) {
    if (type.is_signed()) return i64(value) >> std::min(count, 63u);
    return count < 64 ? value >> count : 0;
}

void shl(Thread &thread, const Instruction &instruction) {
    thread.write(instruction, shifted_left(thread.raw(instruction, 0), thread.raw(instruction, 1)));
}

void shr(Thread &thread, const Instruction &instruction) {
    u32 count = thread.raw(instruction, 1);
    thread.write(instruction, shifted_right(thread.integer(instruction, 0), count, instruction.type));
}

// The first two inputs as one number, with the second on top.
u64 joined_inputs(const Thread &thread, const Instruction &instruction) {
    return thread.raw(instruction, 1) << 32 | u32(thread.raw(instruction, 0));
}

void shf(Thread &thread, const Instruction &instruction) {
    u64 both = joined_inputs(thread, instruction);
    u32 count = thread.raw(instruction, 2);
    count = instruction.has("clamp") ? std::min(count, 32u) : count % 32;
    thread.write(instruction, instruction.has("l") ? both << count >> 32 : both >> count);
}

// Each four bits of the third input choose one of eight bytes, or that byte's sign.
void prmt(Thread &thread, const Instruction &instruction) {
    u64 both = joined_inputs(thread, instruction);
    u64 result = 0;
    for (int place = 0; place < 4; place++) {
        u64 choice = thread.raw(instruction, 2) >> 4 * place;
        int8_t byte = both >> 8 * (choice & 7);
        if (choice & 8) byte >>= 7;
        result |= u64(uint8_t(byte)) << 8 * place;
    }
    thread.write(instruction, result);
}

void bfe(Thread &thread, const Instruction &instruction) {
    uint8_t start = thread.raw(instruction, 1);
    uint8_t length = thread.raw(instruction, 2);
    u64 field = shifted_right(thread.integer(instruction, 0), start, instruction.type);
    thread.write(instruction, length ? extend(field, {instruction.type.kind, std::min<int>(length, 64)}) : 0);
}

void bfi(Thread &thread, const Instruction &instruction) {
    uint8_t start = thread.raw(instruction, 2);
    uint8_t length = thread.raw(instruction, 3);
    u64 mask = shifted_left(low_bits(~0ull, length), start);
    u64 field = shifted_left(thread.raw(instruction, 0), start);
    thread.write(instruction, (thread.raw(instruction, 1) & ~mask) | (field & mask));
}

void popc(Thread &thread, const Instruction &instruction) {
    thread.write(instruction, std::popcount(thread.integer(instruction, 0)));
}

void clz(Thread &thread, const Instruction &instruction) {
    thread.write(instruction, instruction.type.bits - std::bit_width(thread.integer(instruction, 0)));
}

// The highest bit that is not a sign bit, or -1.
void bfind(Thread &thread, const Instruction &instruction) {
    u64 value = thread.integer(instruction, 0);
    if (instruction.type.is_signed() && i64(value) < 0) value = ~value;
    int place = int(std::bit_width(value)) - 1;
    if (value && instruction.has("shiftamt")) place = instruction.type.bits - 1 - place;
    thread.write(instruction, place);
}

void brev(Thread &thread, const Instruction &instruction) {
    u64 result = 0;
    for (int place = 0; place < instruction.type.bits; place++) {
        result = result << 1 | (thread.raw(instruction, 0) >> place & 1);
    }
    thread.write(instruction, result);
}

// The place of the nth set bit from a start, going down if n is negative, or -1. For 0, only the start is looked at.
void fns(Thread &thread, const Instruction &instruction) {
    u32 mask = thread.raw(instruction, 0);
    int nth = thread.raw(instruction, 2);
    int left = std::max(std::abs(nth), 1);
    for (u32 place = thread.raw(instruction, 1); place < 32; place += nth > 0 ? 1 : -1) {
        left -= mask >> place & 1;
        if (!left) return thread.write(instruction, place);
        if (!nth) break;
    }
    thread.write(instruction, -1);
}

constexpr Definition BIT_TABLE[] = {
    {"and", bit_and}, {"or", bit_or}, {"xor", bit_xor},
    {"not", bit_not}, {"cnot", cnot}, {"lop3", lop3},
    {"shl", shl},     {"shr", shr},   {"shf", shf, "l r wrap clamp"},  // A shift of two registers as one.
    {"prmt", prmt},   {"bfe", bfe},   {"bfi", bfi},
    {"popc", popc},   {"clz", clz},   {"bfind", bfind, "shiftamt"},
    {"brev", brev},   {"fns", fns},
};

}  // namespace

const Definitions BIT_INSTRUCTIONS = BIT_TABLE;

}  // namespace standin
