// Arithmetic on floats of every width. What a GPU only approximates is rounded well here.
#include <cfloat>
#include <cmath>

#include "device/launch.h"
#include "instructions/definitions.h"

namespace standin {
namespace {

bool is_subnormal(double value, Type type) {
    constexpr double LEAST_NORMAL_HALF = 0x1p-14;
    if (value == 0) return false;
    if (type.bits == 64) return std::fabs(value) < DBL_MIN;
    if (type.bits == 16 && type.kind == Kind::ieee_float) return std::fabs(value) < LEAST_NORMAL_HALF;
    return std::fabs(value) < FLT_MIN;
}

// In a conversion, `ftz` is about the 32-bit side alone.
double flushed(double value, Type type, const Instruction &instruction) {
    bool is_exempt = type.bits != 32 && instruction.type.bits != instruction.first_type.bits;
    return !is_exempt && is_subnormal(value, type) ? std::copysign(0.0, value) : value;
}

double sum_of(double a, double b, double) { return a + b; }
double difference_of(double a, double b, double) { return a - b; }
double product_of(double a, double b, double) { return a * b; }
double fused(double a, double b, double c) { return std::fma(a, b, c); }
double quotient_of(double a, double b, double) { return a / b; }
double minimum_of(double a, double b, double) { return std::fmin(a, b); }
double maximum_of(double a, double b, double) { return std::fmax(a, b); }
double with_sign_of(double a, double b, double) { return std::copysign(b, a); }
double absolute(double a, double, double) { return std::fabs(a); }
double negative(double a, double, double) { return -a; }
double reciprocal(double a, double, double) { return 1 / a; }
double root(double a, double, double) {
    square_roots++;
    return std::sqrt(a);
}
double reciprocal_root(double a, double, double) { return 1 / std::sqrt(a); }
double power_of_two(double a, double, double) { return std::exp2(a); }
double logarithm(double a, double, double) { return std::log2(a); }
double sine(double a, double, double) { return std::sin(a); }
double cosine(double a, double, double) { return std::cos(a); }
double hyperbolic_tangent(double a, double, double) { return std::tanh(a); }

using Operation = double (*)(double, double, double);

void apply_to_each_part(Operation operation, Thread &thread, const Instruction &instruction) {
    u64 result = 0;
    for (int part = 0; part < instruction.type.packed; part++) {
        double a = read_real(thread, instruction, 0, part);
        double b = instruction.inputs.size() > 1 ? read_real(thread, instruction, 1, part) : 0;
        double c = instruction.inputs.size() > 2 ? read_real(thread, instruction, 2, part) : 0;
        double value = instruction.has("NaN") && std::isunordered(a, b) ? NAN : operation(a, b, c);
        result |= finish_real(value, instruction.type, instruction) << part * instruction.type.bits;
    }
    thread.write(instruction, result);
}

// Plain 32-bit floats have a short way, since most of a test's time goes to them.
template <Operation operation, int inputs>
void on_floats(Thread &thread, const Instruction &instruction) {
    constexpr Type F32{Kind::ieee_float, 32};
    if (instruction.type.bits != 32 || instruction.modifiers.any()) {
        return apply_to_each_part(operation, thread, instruction);
    }
    double a = to_real(thread.raw(instruction, 0), F32);
    double b = inputs > 1 ? to_real(thread.raw(instruction, 1), F32) : 0;
    double c = inputs > 2 ? to_real(thread.raw(instruction, 2), F32) : 0;
    thread.write(instruction, to_bits(operation(a, b, c), F32));
}

void testp(Thread &thread, const Instruction &instruction) {
    double value = read_real(thread, instruction, 0);
    bool is_tiny = is_subnormal(value, instruction.type);
    if (instruction.has("finite")) thread.write(instruction, std::isfinite(value));
    if (instruction.has("infinite")) thread.write(instruction, std::isinf(value));
    if (instruction.has("number")) thread.write(instruction, !std::isnan(value));
    if (instruction.has("notanumber")) thread.write(instruction, std::isnan(value));
    if (instruction.has("normal")) thread.write(instruction, std::isfinite(value) && !is_tiny);
    if (instruction.has("subnormal")) thread.write(instruction, is_tiny);
}

constexpr std::string_view ROUNDED = "rz rm rp ftz sat relu";

constexpr Definition FLOAT_TABLE[] = {
    {"add", on_floats<sum_of, 2>, ROUNDED, Takes::floats},
    {"sub", on_floats<difference_of, 2>, ROUNDED, Takes::floats},
    {"mul", on_floats<product_of, 2>, ROUNDED, Takes::floats},
    {"fma", on_floats<fused, 3>, ROUNDED, Takes::floats},
    {"mad", on_floats<fused, 3>, ROUNDED, Takes::floats},
    {"div", on_floats<quotient_of, 2>, ROUNDED, Takes::floats},
    {"rcp", on_floats<reciprocal, 1>, ROUNDED, Takes::floats},
    {"sqrt", on_floats<root, 1>, ROUNDED, Takes::floats},
    {"min", on_floats<minimum_of, 2>, "ftz NaN", Takes::floats},
    {"max", on_floats<maximum_of, 2>, "ftz NaN", Takes::floats},
    {"copysign", on_floats<with_sign_of, 2>, "", Takes::floats},
    {"abs", on_floats<absolute, 1>, "ftz", Takes::floats},
    {"neg", on_floats<negative, 1>, "ftz", Takes::floats},
    {"rsqrt", on_floats<reciprocal_root, 1>, "ftz", Takes::floats},
    {"ex2", on_floats<power_of_two, 1>, "ftz", Takes::floats},
    {"lg2", on_floats<logarithm, 1>, "ftz", Takes::floats},
    {"sin", on_floats<sine, 1>, "ftz", Takes::floats},
    {"cos", on_floats<cosine, 1>, "ftz", Takes::floats},
    {"tanh", on_floats<hyperbolic_tangent, 1>, "", Takes::floats},
    {"testp", testp, "finite infinite number notanumber normal subnormal", Takes::floats},
};

}  // namespace

const Definitions FLOAT_INSTRUCTIONS = FLOAT_TABLE;

double read_real(const Thread &thread, const Instruction &instruction, int input, int part) {
    double value = to_real(thread.raw(instruction, input) >> part * instruction.type.bits, instruction.type);
    return instruction.has("ftz") ? flushed(value, instruction.type, instruction) : value;
}

u64 finish_real(double value, Type type, const Instruction &instruction) {
    if (instruction.has("sat")) value = std::fmin(std::fmax(value, 0), 1);
    if (instruction.has("relu") && value < 0) value = 0;
    if (instruction.has("ftz")) value = flushed(value, type, instruction);
    return to_bits(value, type);
}

}  // namespace standin
