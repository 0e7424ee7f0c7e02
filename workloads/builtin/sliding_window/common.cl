// What all styles share: the element types, the reduction, padding, and the exchange of the inputs.
//
// The helpers use operators and pointer casts because built-ins such as fma() and vloadn() are real
// calls on some builds of PoCL.

// The values of the STYLE parameter. Each style's source is compiled only when it is chosen.
#define PLAIN 1
#define VECTORS 2
#define LOCAL 3
#define SHUFFLE 4

#pragma OPENCL FP_CONTRACT ON

// Integers are multiplied and added as WRAPPING, because a signed overflow is undefined.
#if !IS_INTEGER
#if REAL_BYTES == 8
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define REAL double
#else
#define REAL float
#endif
#define WRAPPING REAL
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#elif IS_UNSIGNED
#if REAL_BYTES == 8
#define REAL ulong
#else
#define REAL uint
#endif
#define WRAPPING REAL
#define LOWEST 0
#define HIGHEST (~(REAL)0)
#elif REAL_BYTES == 8
#define REAL long
#define WRAPPING ulong
#define LOWEST LONG_MIN
#define HIGHEST LONG_MAX
#else
#define REAL int
#define WRAPPING uint
#define LOWEST INT_MIN
#define HIGHEST INT_MAX
#endif

#if PARTS == 2
typedef REAL element __attribute__((ext_vector_type(2)));
#else
typedef REAL element;
#endif

// A pack is LANES consecutive elements, which outside the VECTORS style is one.
#if LANES * PARTS > 1
typedef REAL pack __attribute__((ext_vector_type(LANES * PARTS)));
typedef WRAPPING wrapping_pack __attribute__((ext_vector_type(LANES * PARTS)));
#define REINTERPRET(type, x) __builtin_astype(x, type)
#else
typedef REAL pack;
typedef WRAPPING wrapping_pack;
#define REINTERPRET(type, x) ((type)(x))
#endif

// Without this, LLVM may split 512-bit vectors in two.
#if STYLE == VECTORS
#define FULL_WIDTH __attribute__((min_vector_width(8 * REAL_BYTES * PARTS * LANES)))
#else
#define FULL_WIDTH
#endif
#define INLINE static inline __attribute__((always_inline)) FULL_WIDTH

#define ZERO ((element)((REAL)0))
#define IDENTITY ((pack)((REAL)(IS_MIN ? HIGHEST : IS_MAX ? LOWEST : 0)))

// `length`, `taps` and `before` describe the inputs after any exchange. `count` is the outputs.
#define ARGUMENTS                                                                                 \
    __global const element *restrict a, __global const element *restrict v,                       \
    __global element *restrict out, const long length, const long taps, const long before,        \
    const long count, const int exchanged
#define SIGNAL (exchanged ? v : a)
#define WEIGHTS (exchanged ? a : v)
#define TAPS (SMALL ? SMALL_TAPS : taps)

#if SMALL
#define UNROLL_IF_SMALL _Pragma("unroll")
#else
#define UNROLL_IF_SMALL
#endif

// Takes the products of some values and one weight into their running results.
INLINE pack combine(const pack result, const pack values, const element weight)
{
#if PARTS == 2
    // The values times -i, so that the sum below multiplies by the weight's conjugate.
    pack turned = values;
    turned.even = values.odd;
    turned.odd = -values.even;
    return turned * weight.y + (values * weight.x + result);
#elif IS_MIN || IS_MAX
    const pack product = REINTERPRET(pack, REINTERPRET(wrapping_pack, values) * (WRAPPING)weight);
    const pack better = (IS_MIN ? product < result : product > result) ? product : result;
#if IS_INTEGER
    return better;
#else
    // A NaN stays, as in numpy.minimum: fmin() would drop it.
    return product != product ? product : better;
#endif
#else
    return REINTERPRET(pack, REINTERPRET(wrapping_pack, values) * (WRAPPING)weight
                                 + REINTERPRET(wrapping_pack, result));
#endif
}

// Padding is read as zeros and not skipped: it can be the minimum, or meet an infinite weight.
INLINE element padded(__global const element *values, const long size, const long at)
{
    return at >= 0 && at < size ? values[at] : ZERO;
}

// Undoes an exchange, which reverses the results and, as the other input was conjugated, conjugates them.
INLINE void store(__global element *out, const long count, const int exchanged, const long at,
                  element result)
{
#if PARTS == 2
    result.y = exchanged ? -result.y : result.y;
#endif
    if (at < count)
        out[exchanged ? count - 1 - at : at] = result;
}
