// The two 16-bit floats, which differ only in how many of their bits are the fraction.
#include "device/values.h"

#include <algorithm>
#include <cfenv>
#include <cmath>

namespace standin {
namespace {

constexpr u64 SIGN_OF_16 = 0x8000;
constexpr u64 NAN_OF_16 = 0x7FFF;

struct Format {
    int fraction_bits;
    int least_exponent;  // That of the smallest normal number.
    u64 infinity;
};

Format format_of(Kind kind) {
    if (kind == Kind::brain_float) return {.fraction_bits = 7, .least_exponent = -126, .infinity = 0x7F80};
    return {.fraction_bits = 10, .least_exponent = -14, .infinity = 0x7C00};
}

bool rounds_towards_zero(double value) {
    int mode = std::fegetround();
    return mode == FE_TOWARDZERO || mode == (value > 0 ? FE_DOWNWARD : FE_UPWARD);
}

}  // namespace

double from_16_bits(u64 bits, Kind kind) {
    Format format = format_of(kind);
    u64 magnitude = low_bits(bits, 15);
    double sign = bits & SIGN_OF_16 ? -1 : 1;
    if (magnitude > format.infinity) return NAN;
    if (magnitude == format.infinity) return sign * INFINITY;
    int doublings = std::max(int(magnitude >> format.fraction_bits) - 1, 0);
    u64 steps = magnitude - (u64(doublings) << format.fraction_bits);
    return sign * std::ldexp(steps, format.least_exponent + doublings - format.fraction_bits);
}

// Rounds in the host's current mode.
u64 to_16_bits(double value, Kind kind) {
    Format format = format_of(kind);
    u64 sign = std::signbit(value) ? SIGN_OF_16 : 0;
    if (std::isnan(value)) return NAN_OF_16;
    if (std::isinf(value)) return sign | format.infinity;
    int exponent = std::max(std::ilogb(value), format.least_exponent);
    u64 steps = std::fabs(std::nearbyint(std::ldexp(value, format.fraction_bits - exponent)));
    u64 magnitude = (u64(exponent - format.least_exponent) << format.fraction_bits) + steps;
    u64 largest = rounds_towards_zero(value) ? format.infinity - 1 : format.infinity;
    return sign | std::min(magnitude, largest);
}

}  // namespace standin
