// The baseline: one work-item for each element of C.
#if STYLE == PLAIN

#define STRETCH 8

__kernel void gemm_plain(const int m, const int n, const int k,
                         __global const float *restrict a,
                         __global const float *restrict b,
                         __global float *restrict c)
{
    const size_t col = get_global_id(0);
    const size_t row = get_global_id(1);
    const bool inside = row < (size_t)m && col < (size_t)n;

    float sum = 0.0f;
    for (int first = 0; first < k; first += STRETCH) {
        if (inside)
            for (int p = first; p < first + STRETCH && p < k; p++)
                sum += a[row * k + p] * b[(size_t)p * n + col];
        // No data is shared: this only keeps the group on the same rows of B. A CPU would
        // otherwise walk whole columns one by one, missing the cache at every step, and the
        // baseline would come near the launch time limit at a size of 1024.
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (inside)
        c[row * n + col] = sum;
}

#endif
