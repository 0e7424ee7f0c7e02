/* y = 3 x + 1 with AVX2, in blocks of UNROLL vectors, prefetching AHEAD bytes. */
#include <immintrin.h>

static inline __m256 step(__m256 x)
{
#if FUSED
    return _mm256_fmadd_ps(x, _mm256_set1_ps(3), _mm256_set1_ps(1));
#else
    return _mm256_add_ps(_mm256_add_ps(x, x), _mm256_add_ps(x, _mm256_set1_ps(1)));
#endif
}

void scale(int n, const float *x, float *y)
{
    int i = 0;
    for (; i + 8 * UNROLL <= n; i += 8 * UNROLL) {
        if (AHEAD)
            _mm_prefetch((const char *)(x + i) + AHEAD, _MM_HINT_T0);
        for (int u = 0; u < UNROLL; u++)
            _mm256_storeu_ps(y + i + 8 * u, step(_mm256_loadu_ps(x + i + 8 * u)));
    }
    for (; i < n; i++)
        y[i] = 3 * x[i] + 1;
}
