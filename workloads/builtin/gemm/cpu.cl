// For CPUs: vector register tiles over packed panels of B.
//
// A work-group is a single work-item, which owns LOOP_M x LOOP_N register tiles of C. It walks k
// in blocks of BLOCK_K. For each, it packs its part of B into local memory, which on a CPU is a
// per-thread buffer that stays in the L2 cache, and then sweeps strips of ITER_M rows of A over it.
// A is read in place: its values are broadcast one by one, so packing would buy nothing.
//
// The code uses a * b + c and pointer casts because fma() and vloadn() are real calls, ten times
// slower, on some builds of PoCL. The helpers do without `restrict`: inlined, it leaves an
// intrinsic behind that Oclgrind cannot run.
#if STYLE == PANELS

#pragma OPENCL FP_CONTRACT ON

#define VECTORS (ITER_N / SIMD)
#define BLOCK_M (LOOP_M * ITER_M)
#define BLOCK_N (LOOP_N * ITER_N)
#define BLOCK_K (LOOP_K * ITER_K)
#define PANEL_VECTORS (BLOCK_K * VECTORS)

// Without this, LLVM may split 512-bit vectors in two, and the tile no longer fits the registers.
#define FULL_WIDTH __attribute__((min_vector_width(32 * SIMD)))
#define INLINE static inline __attribute__((always_inline)) FULL_WIDTH

typedef float floatv __attribute__((ext_vector_type(SIMD)));
// Rows of B and C start at any multiple of four bytes.
typedef floatv unaligned_floatv __attribute__((aligned(4)));

// Copies depth x cols values of B into panels ITER_N wide, padding the last one with zeros.
INLINE void pack_panels(__local floatv *panels, __global const float *b, const size_t stride,
                        const int depth, const int cols)
{
    const int whole_panels = cols / ITER_N;
    const int rest = cols % ITER_N;

    for (int p = 0; p < depth; p++) {
        __global const float *from = b + p * stride;
        __local floatv *to = panels + p * VECTORS;
#pragma nounroll
        for (int panel = 0; panel < whole_panels; panel++) {
#pragma unroll
            for (int v = 0; v < VECTORS; v++)
                to[v] = *(__global const unaligned_floatv *)(from + v * SIMD);
            from += ITER_N;
            to += PANEL_VECTORS;
        }
        if (rest > 0) {
#pragma unroll
            for (int v = 0; v < VECTORS; v++)
                to[v] = 0.0f;
            int j = 0;
#pragma nounroll
            for (; j + SIMD <= rest; j += SIMD)
                to[j / SIMD] = *(__global const unaligned_floatv *)(from + j);
#pragma clang loop vectorize(disable) unroll(disable)
            for (; j < rest; j++)
                ((__local float *)to)[j] = from[j];
        }
    }
}

// Adds the outer product of column p of the strip and row p of the panel to the tile.
INLINE void add_outer_product(floatv tile[ITER_M][VECTORS], __global const float *strip[ITER_M],
                              __local const floatv *panel, const size_t p)
{
#pragma unroll
    for (int i = 0; i < ITER_M; i++) {
        const floatv factor = strip[i][p];
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            tile[i][v] = factor * panel[p * VECTORS + v] + tile[i][v];
    }
}

INLINE void store_tile(__global float *c, const size_t stride, floatv tile[ITER_M][VECTORS],
                       const bool accumulate)
{
    if (accumulate) {
#pragma unroll
        for (int i = 0; i < ITER_M; i++)
#pragma unroll
            for (int v = 0; v < VECTORS; v++)
                tile[i][v] += *(__global unaligned_floatv *)(c + i * stride + v * SIMD);
    }
#pragma unroll
    for (int i = 0; i < ITER_M; i++)
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            *(__global unaligned_floatv *)(c + i * stride + v * SIMD) = tile[i][v];
}

// Stores the rows x cols corner of a tile that overhangs C. The loops stay rolled: they run
// seldom, and unrolled they would dominate the build time.
INLINE void store_edge_tile(__global float *c, const size_t stride, floatv tile[ITER_M][VECTORS],
                            const bool accumulate, const int rows, const int cols)
{
    // Indexing the tile itself with a variable would force it out of the registers.
    floatv copy[ITER_M][VECTORS];
#pragma unroll
    for (int i = 0; i < ITER_M; i++)
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            copy[i][v] = tile[i][v];

#pragma nounroll
    for (int i = 0; i < rows; i++, c += stride) {
        int j = 0;
#pragma nounroll
        for (; j + SIMD <= cols; j += SIMD) {
            __global unaligned_floatv *to = (__global unaligned_floatv *)(c + j);
            *to = accumulate ? *to + copy[i][j / SIMD] : copy[i][j / SIMD];
        }
#pragma clang loop vectorize(disable) unroll(disable)
        for (; j < cols; j++)
            c[j] = ((float *)copy[i])[j] + (accumulate ? c[j] : 0.0f);
    }
}

// Multiplies a strip of A by a panel of B into the rows x cols values at c.
INLINE void multiply_tile(__global float *c, const size_t stride,
                          __global const float *strip[ITER_M], __local const floatv *panel,
                          const int rows, const int cols, const int depth, const bool accumulate)
{
    floatv tile[ITER_M][VECTORS];
#pragma unroll
    for (int i = 0; i < ITER_M; i++)
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            tile[i][v] = 0.0f;

#pragma unroll ITER_K
    for (size_t p = 0; p < (size_t)depth; p++)
        add_outer_product(tile, strip, panel, p);

    if (rows == ITER_M && cols == ITER_N)
        store_tile(c, stride, tile, accumulate);
    else
        store_edge_tile(c, stride, tile, accumulate, rows, cols);
}

// min() is one more builtin that may be a real call.
INLINE int smaller(const int x, const int y)
{
    return x < y ? x : y;
}

__kernel FULL_WIDTH void gemm_cpu(const int m, const int n, const int k,
                                  __global const float *restrict a,
                                  __global const float *restrict b,
                                  __global float *restrict c)
{
    __local floatv panels[LOOP_N * PANEL_VECTORS];

    const int first_col = get_global_id(0) * BLOCK_N;
    const int first_row = get_global_id(1) * BLOCK_M;
    const int block_cols = smaller(BLOCK_N, n - first_col);
    const int block_rows = smaller(BLOCK_M, m - first_row);
    a += (size_t)first_row * k;
    b += first_col;
    c += (size_t)first_row * n + first_col;

    for (int first_k = 0; first_k < k; first_k += BLOCK_K) {
        const int depth = smaller(BLOCK_K, k - first_k);
        pack_panels(panels, b + (size_t)first_k * n, n, depth, block_cols);

        for (int row = 0; row < block_rows; row += ITER_M) {
            const int rows = smaller(ITER_M, block_rows - row);
            // Rows past the end repeat the last one, so that the inner loop needs no test.
            __global const float *strip[ITER_M];
#pragma unroll
            for (int i = 0; i < ITER_M; i++)
                strip[i] = a + (size_t)(row + smaller(i, rows - 1)) * k + first_k;

#pragma nounroll
            for (int col = 0; col < block_cols; col += ITER_N)
                multiply_tile(c + (size_t)row * n + col, n, strip,
                              panels + col / ITER_N * PANEL_VECTORS,
                              rows, smaller(ITER_N, block_cols - col), depth, first_k > 0);
        }
    }
}

#endif
