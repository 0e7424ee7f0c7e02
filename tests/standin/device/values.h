// PTX's types, and how the bits in a register are read as each of them.
#pragma once
#include <bit>
#include <cstddef>
#include <cstdint>

namespace standin {

using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;

enum class Kind { unsigned_integer, signed_integer, ieee_float, brain_float };

struct Type {
    Kind kind = Kind::unsigned_integer;
    int bits = 64;
    int packed = 1;  // `f16x2` is two values of 16 bits in one register.

    bool is_float() const { return kind == Kind::ieee_float || kind == Kind::brain_float; }
    bool is_signed() const { return kind == Kind::signed_integer; }
    size_t bytes() const { return bits * packed / 8; }
};

inline u64 low_bits(u64 value, int count) { return count >= 64 ? value : value & ((1ull << count) - 1); }

// A register has 64 bits, and those above its type's hold anything. This replaces them by zeros or by the sign.
inline u64 extend(u64 value, Type type) {
    int spare = 64 - type.bits;
    if (type.is_signed()) return i64(value << spare) >> spare;
    return value << spare >> spare;
}

// Both values must have been extended.
inline bool is_less(u64 a, u64 b, Type type) { return type.is_signed() ? i64(a) < i64(b) : a < b; }

double from_16_bits(u64 bits, Kind kind);
u64 to_16_bits(double value, Kind kind);

// Floats of every width are worked on as doubles, and rounded when they are written.
inline double to_real(u64 bits, Type type) {
    if (type.bits == 32) return std::bit_cast<float>(u32(bits));
    if (type.bits == 64) return std::bit_cast<double>(bits);
    return from_16_bits(bits, type.kind);
}

inline u64 to_bits(double value, Type type) {
    if (type.bits == 32) return std::bit_cast<u32>(float(value));
    if (type.bits == 64) return std::bit_cast<u64>(value);
    return to_16_bits(value, type.kind);
}

inline size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace standin
