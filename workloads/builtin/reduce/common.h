// What the C and OpenCL kernels share. BYTES is an element's size: 1 for uint8, 2 for float16 and 4 for float32.
//
// Floats are compared as integers. That is exact, needs no float16 arithmetic, and ignores flush-to-zero modes. A
// float is a sign and a magnitude, and NaNs have the largest magnitudes, so three extremes of the bits say everything:
//
//   high, the unsigned maximum: a negative NaN if there is one, else the minimum if any element is negative
//   peak, the signed maximum: a positive NaN if there is one, else the maximum if any element is positive
//   low, the unsigned minimum: the element nearest zero, which is the other answer if all have one sign
//
// The compiler drops whichever extremes a problem does not use.

#if BYTES == 1
#define BY_TYPE(uint8, float16, float32) uint8
#elif BYTES == 2
#define BY_TYPE(uint8, float16, float32) float16
#else
#define BY_TYPE(uint8, float16, float32) float32
#endif

typedef BY_TYPE(unsigned char, unsigned short, unsigned int) bits;
typedef BY_TYPE(signed char, short, int) signed_bits;

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

typedef struct {
    bits low, high;
    signed_bits peak;
} extremes;

static inline extremes extremes_of(bits value) {
    extremes only = {value, value, (signed_bits)value};
    return only;
}

static inline extremes merged(extremes a, extremes b) {
    extremes both = {LESSER(a.low, b.low), GREATER(a.high, b.high), GREATER(a.peak, b.peak)};
    return both;
}

#if BYTES == 1
static inline bits minimum_of(extremes seen) { return seen.low; }
static inline bits maximum_of(extremes seen) { return seen.high; }
#else
#define SIGN (BYTES == 2 ? 0x8000u : 0x80000000u)
#define INFINITE (BYTES == 2 ? 0x7c00u : 0x7f800000u)

static inline bits minimum_of(extremes seen) {
    if (seen.peak > (signed_bits)INFINITE) return (bits)seen.peak;
    return seen.high >= SIGN ? seen.high : seen.low;
}

static inline bits maximum_of(extremes seen) {
    if (seen.high > (SIGN | INFINITE)) return seen.high;
    return seen.peak >= 0 ? (bits)seen.peak : seen.low;
}
#endif
