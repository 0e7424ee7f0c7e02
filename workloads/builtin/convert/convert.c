/* y = (x - zero_point) * scale. The difference is exact and the product is rounded once, so all variants agree.
 *
 * Each instruction set gives LANES and `convert_lanes`, which handles that many elements and reads no others.
 */
#include <stddef.h>
#include <stdint.h>

#if IS_SSE2 || IS_SSE41
#include <smmintrin.h>
#elif IS_AVX || IS_AVX2 || IS_AVX512
#include <immintrin.h>
#elif IS_NEON
#include <arm_neon.h>
#endif

#if STREAM
#define STORE_128 _mm_stream_ps
#define STORE_256 _mm256_stream_ps
#define STORE_512 _mm512_stream_ps
#else
#define STORE_128 _mm_storeu_ps
#define STORE_256 _mm256_storeu_ps
#define STORE_512 _mm512_storeu_ps
#endif

#if IS_AVX512
#define LANES 16
#elif IS_SCALAR
#define LANES 1
#else
#define LANES 8
#endif

static inline void convert_lanes(const int8_t *x, float *y, int zero_point, float scale)
{
#if IS_SCALAR
    *y = (float)(*x - zero_point) * scale;
#elif IS_SSE2
    /* SSE2 cannot extend a sign: each value goes to the top of a wider lane, and is shifted back down. */
    const __m128i bytes = _mm_loadl_epi64((const __m128i *)x);
    const __m128i words = _mm_sub_epi16(_mm_srai_epi16(_mm_unpacklo_epi8(bytes, bytes), 8), _mm_set1_epi16(zero_point));
    const __m128i low = _mm_srai_epi32(_mm_unpacklo_epi16(words, words), 16);
    const __m128i high = _mm_srai_epi32(_mm_unpackhi_epi16(words, words), 16);
    STORE_128(y, _mm_mul_ps(_mm_cvtepi32_ps(low), _mm_set1_ps(scale)));
    STORE_128(y + 4, _mm_mul_ps(_mm_cvtepi32_ps(high), _mm_set1_ps(scale)));
#elif IS_SSE41 || IS_AVX
    const __m128i low = _mm_sub_epi32(_mm_cvtepi8_epi32(_mm_loadu_si32(x)), _mm_set1_epi32(zero_point));
    const __m128i high = _mm_sub_epi32(_mm_cvtepi8_epi32(_mm_loadu_si32(x + 4)), _mm_set1_epi32(zero_point));
#if IS_AVX
    STORE_256(y, _mm256_mul_ps(_mm256_cvtepi32_ps(_mm256_set_m128i(high, low)), _mm256_set1_ps(scale)));
#else
    STORE_128(y, _mm_mul_ps(_mm_cvtepi32_ps(low), _mm_set1_ps(scale)));
    STORE_128(y + 4, _mm_mul_ps(_mm_cvtepi32_ps(high), _mm_set1_ps(scale)));
#endif
#elif IS_AVX2
    const __m256i wide = _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)x));
    const __m256 centred = _mm256_cvtepi32_ps(_mm256_sub_epi32(wide, _mm256_set1_epi32(zero_point)));
    STORE_256(y, _mm256_mul_ps(centred, _mm256_set1_ps(scale)));
#elif IS_AVX512
    const __m512i wide = _mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)x));
    const __m512 centred = _mm512_cvtepi32_ps(_mm512_sub_epi32(wide, _mm512_set1_epi32(zero_point)));
    STORE_512(y, _mm512_mul_ps(centred, _mm512_set1_ps(scale)));
#elif IS_NEON
    const int16x8_t words = vsubl_s8(vld1_s8(x), vdup_n_s8(zero_point));
    vst1q_f32(y, vmulq_n_f32(vcvtq_f32_s32(vmovl_s16(vget_low_s16(words))), scale));
    vst1q_f32(y + 4, vmulq_n_f32(vcvtq_f32_s32(vmovl_s16(vget_high_s16(words))), scale));
#endif
}

void convert(size_t n, const int8_t *restrict x, float *restrict y, int8_t zero_point, float scale)
{
    size_t i = 0;
#if STREAM
    /* Stores that pass the cache by must be aligned, and are fastest when they fill whole lines. */
    for (; i < n && (uintptr_t)(y + i) % 64; i++)
        y[i] = (float)(x[i] - zero_point) * scale;
#endif
    for (; n - i >= TILE; i += TILE) {
#pragma GCC unroll 8
        for (int lane = 0; lane < TILE; lane += LANES)
            convert_lanes(x + i + lane, y + i + lane, zero_point, scale);
    }
    for (; n - i >= LANES; i += LANES)
        convert_lanes(x + i, y + i, zero_point, scale);
    for (; i < n; i++)
        y[i] = (float)(x[i] - zero_point) * scale;
#if STREAM
    _mm_sfence();
#endif
}
