// The words after an instruction's name that change what it does, such as the `wide` of `mul.wide.s32`.
#pragma once
#include <bitset>
#include <iterator>
#include <string_view>

namespace standin {

// clang-format off
inline constexpr std::string_view MODIFIERS[] = {
    "global", "const", "shared", "local", "param", "to", "volatile", "v2", "v4",  // Memory.
    "lo", "hi", "wide", "cc",                                                     // Integers.
    "l", "r", "wrap", "clamp", "shiftamt",                                        // Bits.
    "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi", "ftz", "sat", "relu", "NaN",    // Floats.
    "finite", "infinite", "number", "notanumber", "normal", "subnormal",          // Kinds of float.
    "add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas",         // Ways to combine values.
    "up", "down", "bfly", "idx", "all", "any", "uni", "ballot", "popc",           // Warps and blocks.
};
// clang-format on

using Modifiers = std::bitset<std::size(MODIFIERS)>;

// Returns -1 for any other word.
constexpr int modifier_number(std::string_view word) {
    for (size_t number = 0; number < std::size(MODIFIERS); number++) {
        if (MODIFIERS[number] == word) return number;
    }
    return -1;
}

// The word is looked up by the compiler, so `instruction.has("wide")` tests one bit, and a typo does not build.
struct Modifier {
    int number;

    consteval Modifier(const char *word) : number(modifier_number(word)) {
        if (number < 0) throw "this word is not in MODIFIERS";
    }
};

}  // namespace standin
