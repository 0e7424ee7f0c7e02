// Each step takes TILE vectors into ACCUMULATORS independent sets of extremes. SCALAR has vectors of one element.
#include <stddef.h>
#include <string.h>

#define SCALAR 1
#define SSE41 2
#define AVX2 3
#define AVX512 4
#define NEON 5

#if ISA == SCALAR
#define UNSIGNED_MIN(a, b) LESSER(a, b)
#define UNSIGNED_MAX(a, b) GREATER(a, b)
#define SIGNED_MAX(a, b) GREATER(a, b)
#elif ISA == SSE41
#include <smmintrin.h>
#define UNSIGNED_MIN(a, b) BY_TYPE(_mm_min_epu8, _mm_min_epu16, _mm_min_epu32)((__m128i)(a), (__m128i)(b))
#define UNSIGNED_MAX(a, b) BY_TYPE(_mm_max_epu8, _mm_max_epu16, _mm_max_epu32)((__m128i)(a), (__m128i)(b))
#define SIGNED_MAX(a, b) BY_TYPE(_mm_max_epi8, _mm_max_epi16, _mm_max_epi32)((__m128i)(a), (__m128i)(b))
#elif ISA == AVX2
#include <immintrin.h>
#define UNSIGNED_MIN(a, b) BY_TYPE(_mm256_min_epu8, _mm256_min_epu16, _mm256_min_epu32)((__m256i)(a), (__m256i)(b))
#define UNSIGNED_MAX(a, b) BY_TYPE(_mm256_max_epu8, _mm256_max_epu16, _mm256_max_epu32)((__m256i)(a), (__m256i)(b))
#define SIGNED_MAX(a, b) BY_TYPE(_mm256_max_epi8, _mm256_max_epi16, _mm256_max_epi32)((__m256i)(a), (__m256i)(b))
#elif ISA == AVX512
#include <immintrin.h>
#define UNSIGNED_MIN(a, b) BY_TYPE(_mm512_min_epu8, _mm512_min_epu16, _mm512_min_epu32)((__m512i)(a), (__m512i)(b))
#define UNSIGNED_MAX(a, b) BY_TYPE(_mm512_max_epu8, _mm512_max_epu16, _mm512_max_epu32)((__m512i)(a), (__m512i)(b))
#define SIGNED_MAX(a, b) BY_TYPE(_mm512_max_epi8, _mm512_max_epi16, _mm512_max_epi32)((__m512i)(a), (__m512i)(b))
#elif ISA == NEON
#include <arm_neon.h>
#define UNSIGNED_MIN(a, b) BY_TYPE(vminq_u8, vminq_u16, vminq_u32)(a, b)
#define UNSIGNED_MAX(a, b) BY_TYPE(vmaxq_u8, vmaxq_u16, vmaxq_u32)(a, b)
#define SIGNED_MAX(a, b) BY_TYPE(vmaxq_s8, vmaxq_s16, vmaxq_s32)(a, b)
#endif

#if ISA == SCALAR
typedef bits vector;
typedef signed_bits signed_vector;
#else
typedef bits vector __attribute__((vector_size(LANES * BYTES)));
typedef signed_bits signed_vector __attribute__((vector_size(LANES * BYTES)));
#endif

typedef struct {
    vector low, high;
    signed_vector peak;
} accumulator;

// memcpy is how C reads a float's bits, and a vector that may not be aligned.
static inline extremes element_at(const char *x, size_t index) {
    bits value;
    memcpy(&value, x + index * BYTES, sizeof value);
    return extremes_of(value);
}

static inline accumulator vector_at(const char *x, size_t index) {
    vector value;
    memcpy(&value, x + index * BYTES, sizeof value);
    return (accumulator){value, value, (signed_vector)value};
}

static inline accumulator combined(accumulator a, accumulator b) {
    return (accumulator){
        (vector)UNSIGNED_MIN(a.low, b.low),
        (vector)UNSIGNED_MAX(a.high, b.high),
        (signed_vector)SIGNED_MAX(a.peak, b.peak),
    };
}

static inline extremes across_lanes(accumulator all) {
    bits low[LANES], high[LANES];
    signed_bits peak[LANES];
    memcpy(low, &all.low, sizeof low);
    memcpy(high, &all.high, sizeof high);
    memcpy(peak, &all.peak, sizeof peak);
    extremes seen = {low[0], high[0], peak[0]};
    // From lane 0 again, because compilers turn a loop over a whole vector into a few shuffles.
    for (int lane = 0; lane < LANES; lane++) seen = merged(seen, (extremes){low[lane], high[lane], peak[lane]});
    return seen;
}

static inline extremes scan_elements(const char *x, size_t n) {
    extremes seen = element_at(x, 0);
    for (size_t i = 1; i < n; i++) seen = merged(seen, element_at(x, i));
    return seen;
}

static inline extremes scan_vectors(const char *x, size_t n) {
    accumulator partial[ACCUMULATORS];
    for (int a = 0; a < ACCUMULATORS; a++) partial[a] = vector_at(x, 0);
    size_t i = 0;
    for (; i + TILE * LANES <= n; i += TILE * LANES) {
#pragma GCC unroll 8
        for (int t = 0; t < TILE; t++)
            partial[t % ACCUMULATORS] = combined(partial[t % ACCUMULATORS], vector_at(x, i + t * LANES));
    }
    accumulator all = partial[0];
    for (int a = 1; a < ACCUMULATORS; a++) all = combined(all, partial[a]);
    for (; i + LANES <= n; i += LANES) all = combined(all, vector_at(x, i));
    // Seeing an element twice changes nothing, so the tail is a whole vector that ends where the input does.
    return across_lanes(combined(all, vector_at(x, n - LANES)));
}

void reduce(size_t n, const void *x, void *result) {
    extremes seen = n < LANES ? scan_elements(x, n) : scan_vectors(x, n);
    bits answers[] = {minimum_of(seen), maximum_of(seen)};
    memcpy(result, answers + !WANT_MIN, (WANT_MIN + WANT_MAX) * BYTES);
}
