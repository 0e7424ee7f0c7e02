// For CPUs: vector register tiles over packed panels of the weights.
//
// A first launch copies the images into a frame of zeros, unless there is no padding. After that,
// every window is FILTER_SIZE runs of adjacent values, and the inner loop needs no test. Unlike
// im2col, this copies each value once, not once for every window that covers it.
//
// A work-group is a single work-item, which owns LOOP_M x LOOP_N register tiles of the output. It
// walks the window in blocks of BLOCK_K. For each, it packs its part of the weights into local
// memory, which on a CPU stays in the L2 cache, and sweeps ITER_M pixels at a time over it.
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
#define PADDED_ROW (PADDED_WIDTH * IN_CHANNELS)

// Without this, LLVM may split 512-bit vectors in two, and the tile no longer fits the registers.
#define FULL_WIDTH __attribute__((min_vector_width(32 * SIMD)))
#define INLINE static inline __attribute__((always_inline)) FULL_WIDTH

#define EACH_VECTOR(i, v) \
    _Pragma("unroll") for (int i = 0; i < ITER_M; i++) \
    _Pragma("unroll") for (int v = 0; v < VECTORS; v++)

typedef float floatv __attribute__((ext_vector_type(SIMD)));
// A pixel's channels start at any multiple of four bytes.
typedef floatv unaligned_floatv __attribute__((aligned(4)));

// min() is one more builtin that may be a real call.
INLINE int smaller(const int x, const int y)
{
    return x < y ? x : y;
}

INLINE void write_zeros(__global float *to, const int count)
{
    for (int j = 0; j < count; j++)
        to[j] = 0.0f;
}

// Each work-item writes one row of one padded image.
__kernel FULL_WIDTH void conv2d_pad(__global const float *restrict images,
                                    __global float *restrict padded)
{
    const int row = get_global_id(0);
    const int image = get_global_id(1);
    padded += (image * PADDED_HEIGHT + row) * PADDED_ROW;
    if (row < PADDING || row >= PADDING + HEIGHT) {
        write_zeros(padded, PADDED_ROW);
        return;
    }
    images += (image * HEIGHT + row - PADDING) * WIDTH * IN_CHANNELS;
    write_zeros(padded, PADDING * IN_CHANNELS);
    for (int j = 0; j < WIDTH * IN_CHANNELS; j++)
        padded[PADDING * IN_CHANNELS + j] = images[j];
    write_zeros(padded + (PADDING + WIDTH) * IN_CHANNELS, PADDING * IN_CHANNELS);
}

// Copies depth x channels weights into panels ITER_N wide, filling the last one with zeros.
INLINE void pack_panels(__local floatv *panels, __global const float *weights, const int depth,
                        const int channels)
{
    const int whole_panels = channels / ITER_N;
    // Spelt so that the code for a partial panel is not built when there can be none.
    const int rest = OUT_CHANNELS % ITER_N ? channels % ITER_N : 0;

#pragma nounroll
    for (int p = 0; p < depth; p++) {
        __global const float *from = weights + p * OUT_CHANNELS;
        __local floatv *to = panels + p * VECTORS;
#pragma nounroll
        for (int panel = 0; panel < whole_panels; panel++, from += ITER_N, to += PANEL_VECTORS)
#pragma unroll
            for (int v = 0; v < VECTORS; v++)
                to[v] = *(__global const unaligned_floatv *)(from + v * SIMD);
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

// Adds the products of values first_k to first_k + depth of the windows with a panel to the tile.
INLINE void multiply_tile(floatv tile[ITER_M][VECTORS], __global const float *windows[ITER_M],
                          __local const floatv *panel, const int first_k, int depth)
{
    size_t row_start = first_k / WINDOW_ROW * PADDED_ROW;
    int skipped = first_k % WINDOW_ROW;
    // A block may begin and end anywhere in a row of the window.
#pragma nounroll
    while (depth > 0) {
        const int run = smaller(WINDOW_ROW - skipped, depth);
        const size_t start = row_start + skipped;
#pragma unroll ITER_K
        for (size_t p = start; p < start + run; p++, panel += VECTORS)
            EACH_VECTOR(i, v)
                tile[i][v] = (floatv)windows[i][p] * panel[v] + tile[i][v];
        depth -= run;
        row_start += PADDED_ROW;
        skipped = 0;
    }
}

INLINE void store_tile(__global float *output, floatv tile[ITER_M][VECTORS], const bool accumulate)
{
    if (accumulate) {
        EACH_VECTOR(i, v)
            tile[i][v] += *(__global unaligned_floatv *)(output + i * OUT_CHANNELS + v * SIMD);
    }
    EACH_VECTOR(i, v)
        *(__global unaligned_floatv *)(output + i * OUT_CHANNELS + v * SIMD) = tile[i][v];
}

// Stores the corner of a tile that overhangs the output. The loops stay rolled: they run seldom,
// and unrolled they would dominate the build time.
INLINE void store_edge_tile(__global float *output, floatv tile[ITER_M][VECTORS],
                            const bool accumulate, const int pixels, const int channels)
{
    // Indexing the tile itself with a variable would force it out of the registers.
    floatv copy[ITER_M][VECTORS];
    EACH_VECTOR(i, v)
        copy[i][v] = tile[i][v];

#pragma nounroll
    for (int i = 0; i < pixels; i++, output += OUT_CHANNELS) {
        int j = 0;
#pragma nounroll
        for (; j + SIMD <= channels; j += SIMD) {
            __global unaligned_floatv *to = (__global unaligned_floatv *)(output + j);
            *to = accumulate ? *to + copy[i][j / SIMD] : copy[i][j / SIMD];
        }
#pragma clang loop vectorize(disable) unroll(disable)
        for (; j < channels; j++)
            output[j] = ((float *)copy[i])[j] + (accumulate ? output[j] : 0.0f);
    }
}

__kernel FULL_WIDTH void conv2d_cpu(__global const float *restrict padded,
                                    __global const float *restrict weights,
                                    __global float *restrict output)
{
    __local floatv panels[LOOP_N * PANEL_VECTORS];

    const int first_channel = get_global_id(0) * BLOCK_N;
    const int first_pixel = get_global_id(1) * BLOCK_M;
    const int block_channels = smaller(BLOCK_N, OUT_CHANNELS - first_channel);
    const int end_pixel = smaller(first_pixel + BLOCK_M, PIXELS);
    weights += first_channel;
    output += first_channel;

#pragma nounroll
    for (int first_k = 0; first_k < WINDOW; first_k += BLOCK_K) {
        const int depth = smaller(BLOCK_K, WINDOW - first_k);
        pack_panels(panels, weights + first_k * OUT_CHANNELS, depth, block_channels);

#pragma nounroll
        for (int pixel = first_pixel; pixel < end_pixel; pixel += ITER_M) {
            const int pixels = smaller(ITER_M, end_pixel - pixel);
            // A tile may span rows and images, so narrow images waste no registers. Pixels past
            // the end repeat the last one, so that the inner loop needs no test.
            __global const float *windows[ITER_M];
#pragma unroll
            for (int i = 0; i < ITER_M; i++) {
                const uint at = pixel + smaller(i, pixels - 1);
                windows[i] = padded + (IMAGE_OF(at) * PADDED_HEIGHT + TOP_OF(at)) * PADDED_ROW
                             + LEFT_OF(at) * IN_CHANNELS;
            }

#pragma nounroll
            for (int channel = 0; channel < block_channels; channel += ITER_N) {
                floatv tile[ITER_M][VECTORS];
                EACH_VECTOR(i, v)
                    tile[i][v] = 0.0f;
                multiply_tile(tile, windows, panels + channel / ITER_N * PANEL_VECTORS, first_k,
                              depth);

                __global float *corner = output + pixel * OUT_CHANNELS + channel;
                const int channels = smaller(ITER_N, block_channels - channel);
                if (pixels == ITER_M && channels == ITER_N)
                    store_tile(corner, tile, first_k > 0);
                else
                    store_edge_tile(corner, tile, first_k > 0, pixels, channels);
            }
        }
    }
}

#endif
