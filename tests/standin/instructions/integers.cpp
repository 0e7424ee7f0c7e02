// Integer arithmetic.
#include <algorithm>

#include "instructions/definitions.h"

namespace standin {
namespace {

using u128 = unsigned __int128;

constexpr int BITS_OF_MUL24 = 24;

// The carry comes in for `addc`, `subc` and `madc`, and goes out with `cc`.
void add_with_carry(Thread &thread, const Instruction &instruction, u64 a, u64 b, bool carry) {
    int bits = instruction.type.bits;
    u128 sum = u128(low_bits(a, bits)) + low_bits(b, bits) + carry;
    if (instruction.has("cc")) thread.carry = sum >> bits;
    thread.write(instruction, sum);
}

void subtract_with_borrow(Thread &thread, const Instruction &instruction, bool borrow) {
    int bits = instruction.type.bits;
    u128 difference = u128(low_bits(thread.raw(instruction, 0), bits)) - low_bits(thread.raw(instruction, 1), bits);
    difference -= borrow;
    if (instruction.has("cc")) thread.carry = difference >> bits;
    thread.write(instruction, difference);
}

void add(Thread &thread, const Instruction &instruction) {
    u64 a = thread.raw(instruction, 0);
    u64 b = thread.raw(instruction, 1);
    if (instruction.has("cc")) return add_with_carry(thread, instruction, a, b, false);
    thread.write(instruction, a + b);
}

void addc(Thread &thread, const Instruction &instruction) {
    add_with_carry(thread, instruction, thread.raw(instruction, 0), thread.raw(instruction, 1), thread.carry);
}

void sub(Thread &thread, const Instruction &instruction) { subtract_with_borrow(thread, instruction, false); }

void subc(Thread &thread, const Instruction &instruction) { subtract_with_borrow(thread, instruction, thread.carry); }

// The low 64 bits serve for both `lo` and `wide`.
u64 product(const Thread &thread, const Instruction &instruction) {
    u64 a = thread.integer(instruction, 0);
    u64 b = thread.integer(instruction, 1);
    if (!instruction.has("hi")) return a * b;
    if (instruction.type.is_signed()) return __int128(i64(a)) * i64(b) >> instruction.type.bits;
    return u128(a) * b >> instruction.type.bits;
}

void mul(Thread &thread, const Instruction &instruction) { thread.write(instruction, product(thread, instruction)); }

void mad(Thread &thread, const Instruction &instruction) {
    u64 a = product(thread, instruction);
    u64 b = thread.raw(instruction, 2);
    if (instruction.has("cc")) return add_with_carry(thread, instruction, a, b, false);
    thread.write(instruction, a + b);
}

void madc(Thread &thread, const Instruction &instruction) {
    add_with_carry(thread, instruction, product(thread, instruction), thread.raw(instruction, 2), thread.carry);
}

// Also `mad24`. `hi` is the upper 32 of the product's 48 bits.
void mul24(Thread &thread, const Instruction &instruction) {
    Type narrow{instruction.type.kind, BITS_OF_MUL24};
    u64 result = extend(thread.raw(instruction, 0), narrow) * extend(thread.raw(instruction, 1), narrow);
    if (instruction.has("hi")) result >>= 2 * BITS_OF_MUL24 - 32;
    if (instruction.inputs.size() > 2) result += thread.raw(instruction, 2);
    thread.write(instruction, result);
}

void dp4a(Thread &thread, const Instruction &instruction) {
    u64 sum = thread.raw(instruction, 2);
    for (int shift = 0; shift < 32; shift += 8) {
        u64 a = extend(thread.raw(instruction, 0) >> shift, {instruction.first_type.kind, 8});
        u64 b = extend(thread.raw(instruction, 1) >> shift, {instruction.type.kind, 8});
        sum += a * b;
    }
    thread.write(instruction, sum);
}

// A GPU does not fault on a division by zero, nor on the least number divided by -1. The host would.
u64 quotient(u64 a, u64 b, Type type) {
    if (b == 0) return ~0ull;
    if (!type.is_signed()) return a / b;
    return i64(b) == -1 ? -a : i64(a) / i64(b);
}

u64 integer_remainder(u64 a, u64 b, Type type) { return b == 0 ? ~0ull : a - quotient(a, b, type) * b; }
u64 least(u64 a, u64 b, Type type) { return is_less(a, b, type) ? a : b; }
u64 greatest(u64 a, u64 b, Type type) { return is_less(a, b, type) ? b : a; }

template <u64 (*operation)(u64, u64, Type)>
void of_two_integers(Thread &thread, const Instruction &instruction) {
    u64 a = thread.integer(instruction, 0);
    u64 b = thread.integer(instruction, 1);
    thread.write(instruction, operation(a, b, instruction.type));
}

void sad(Thread &thread, const Instruction &instruction) {
    u64 a = thread.integer(instruction, 0);
    u64 b = thread.integer(instruction, 1);
    u64 distance = greatest(a, b, instruction.type) - least(a, b, instruction.type);
    thread.write(instruction, distance + thread.raw(instruction, 2));
}

void integer_abs(Thread &thread, const Instruction &instruction) {
    u64 a = thread.integer(instruction, 0);
    thread.write(instruction, i64(a) < 0 ? -a : a);
}

void neg(Thread &thread, const Instruction &instruction) { thread.write(instruction, -thread.raw(instruction, 0)); }

constexpr Definition INTEGER_TABLE[] = {
    {"add", add, "cc", Takes::integers},
    {"addc", addc, "cc", Takes::integers},
    {"sub", sub, "cc", Takes::integers},
    {"subc", subc, "cc", Takes::integers},
    {"mul", mul, "lo hi wide", Takes::integers},
    {"mad", mad, "lo hi wide cc", Takes::integers},
    {"madc", madc, "lo hi cc", Takes::integers},
    {"mul24", mul24, "lo hi", Takes::integers},
    {"mad24", mul24, "lo hi", Takes::integers},
    {"dp4a", dp4a, "", Takes::integers},
    {"div", of_two_integers<quotient>, "", Takes::integers},
    {"rem", of_two_integers<integer_remainder>, "", Takes::integers},
    {"min", of_two_integers<least>, "", Takes::integers},
    {"max", of_two_integers<greatest>, "", Takes::integers},
    {"sad", sad, "", Takes::integers},
    {"abs", integer_abs, "", Takes::integers},
    {"neg", neg, "", Takes::integers},
};

}  // namespace

const Definitions INTEGER_INSTRUCTIONS = INTEGER_TABLE;

u64 combine(u64 a, u64 b, const Instruction &instruction) {
    if (instruction.has("min")) return least(a, b, instruction.type);
    if (instruction.has("max")) return greatest(a, b, instruction.type);
    if (instruction.has("and")) return a & b;
    if (instruction.has("or")) return a | b;
    if (instruction.has("xor")) return a ^ b;
    return a + b;
}

}  // namespace standin
