// For GPUs: a work-group stages tiles of A and B in local memory, and each work-item keeps
// ITER_M x ITER_N elements of C in registers.
//
// A work-item's elements lie a work-group's width apart, so that neighbouring work-items touch
// neighbouring addresses: global accesses coalesce and local ones fall into different banks.
#if STYLE == TILES

#define TILE_M (GROUP_M * ITER_M)
#define TILE_N (GROUP_N * ITER_N)
#define TILE_K (LOOP_K * ITER_K)
#define GROUP_SIZE (GROUP_M * GROUP_N)

__kernel __attribute__((reqd_work_group_size(GROUP_N, GROUP_M, 1)))
void gemm_gpu(const int m, const int n, const int k,
              __global const float *restrict a,
              __global const float *restrict b,
              __global float *restrict c)
{
    // A is stored transposed; the extra column spreads those writes over the banks.
    __local float a_tile[TILE_K][TILE_M + 1];
    __local float b_tile[TILE_K][TILE_N];

    const int x = get_local_id(0);
    const int y = get_local_id(1);
    const int item = y * GROUP_N + x;
    const int first_col = get_group_id(0) * TILE_N;
    const int first_row = get_group_id(1) * TILE_M;

    float sums[ITER_M][ITER_N];
#pragma unroll
    for (int i = 0; i < ITER_M; i++)
#pragma unroll
        for (int j = 0; j < ITER_N; j++)
            sums[i][j] = 0.0f;

    for (int first_k = 0; first_k < k; first_k += TILE_K) {
        // Zeros stand in for whatever lies outside the matrices.
        for (int at = item; at < TILE_M * TILE_K; at += GROUP_SIZE) {
            const int i = at / TILE_K, p = at % TILE_K;
            const bool inside = first_row + i < m && first_k + p < k;
            a_tile[p][i] = inside ? a[(size_t)(first_row + i) * k + first_k + p] : 0.0f;
        }
        for (int at = item; at < TILE_K * TILE_N; at += GROUP_SIZE) {
            const int p = at / TILE_N, j = at % TILE_N;
            const bool inside = first_k + p < k && first_col + j < n;
            b_tile[p][j] = inside ? b[(size_t)(first_k + p) * n + first_col + j] : 0.0f;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll ITER_K
        for (int p = 0; p < TILE_K; p++)
#pragma unroll
            for (int i = 0; i < ITER_M; i++)
#pragma unroll
                for (int j = 0; j < ITER_N; j++)
                    sums[i][j] += a_tile[p][y + i * GROUP_M] * b_tile[p][x + j * GROUP_N];
        barrier(CLK_LOCAL_MEM_FENCE);
    }

#pragma unroll
    for (int i = 0; i < ITER_M; i++) {
        const int row = first_row + y + i * GROUP_M;
#pragma unroll
        for (int j = 0; j < ITER_N; j++) {
            const int col = first_col + x + j * GROUP_N;
            if (row < m && col < n)
                c[(size_t)row * n + col] = sums[i][j];
        }
    }
}

#endif
