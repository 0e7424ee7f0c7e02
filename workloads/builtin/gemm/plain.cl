// The baseline: one work-item for each element of C.
#if STYLE == PLAIN

__kernel void gemm_plain(const int m, const int n, const int k,
                         __global const float *restrict a,
                         __global const float *restrict b,
                         __global float *restrict c)
{
    const size_t col = get_global_id(0);
    const size_t row = get_global_id(1);
    if (row >= (size_t)m || col >= (size_t)n)
        return;

    float sum = 0.0f;
    for (size_t p = 0; p < (size_t)k; p++)
        sum += a[row * k + p] * b[p * n + col];
    c[row * n + col] = sum;
}

#endif
