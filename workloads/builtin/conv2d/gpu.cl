// For GPUs: a work-group gathers a tile of windows and a tile of weights into local memory, and
// each work-item keeps ITER_M pixels x ITER_N channels of the output in registers.
//
// A work-item's elements lie a work-group's width apart, so that neighbouring work-items touch
// neighbouring addresses: global accesses coalesce and local ones fall into different banks.
#if STYLE == TILES

#define TILE_M (GROUP_M * ITER_M)
#define TILE_N (GROUP_N * ITER_N)
#define TILE_K (LOOP_K * ITER_K)
#define GROUP_SIZE (GROUP_M * GROUP_N)

// Value p of a pixel's window. Zeros stand in for the padding and for what a tile overhangs.
static inline __attribute__((always_inline))
float window_value(__global const float *images, const uint pixel, const uint p)
{
    if (pixel >= PIXELS || p >= WINDOW)
        return 0.0f;
    // Unsigned, so that positions above or left of the image wrap round and fail the same test.
    const uint y = TOP_OF(pixel) + p / WINDOW_ROW - PADDING;
    const uint x = LEFT_OF(pixel) + p % WINDOW_ROW / IN_CHANNELS - PADDING;
    if (y >= HEIGHT || x >= WIDTH)
        return 0.0f;
    return images[((IMAGE_OF(pixel) * HEIGHT + y) * WIDTH + x) * IN_CHANNELS + p % IN_CHANNELS];
}

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void conv2d_gpu(__global const float *restrict images,
                __global const float *restrict weights,
                __global float *restrict output)
{
    // The windows are stored transposed; the extra column spreads those writes over the banks.
    __local float window_tile[TILE_K][TILE_M + 1];
    __local float weight_tile[TILE_K][TILE_N];

    const int item = get_local_id(0);
    const int x = item % GROUP_N;
    const int y = item / GROUP_N;
    const int first_pixel = get_group_id(0) * TILE_M;
    const int first_channel = get_group_id(1) * TILE_N;

    float sums[ITER_M][ITER_N];
#pragma unroll
    for (int i = 0; i < ITER_M; i++)
#pragma unroll
        for (int j = 0; j < ITER_N; j++)
            sums[i][j] = 0.0f;

    for (int first_k = 0; first_k < WINDOW; first_k += TILE_K) {
        for (int at = item; at < TILE_M * TILE_K; at += GROUP_SIZE) {
            const int i = at / TILE_K, p = at % TILE_K;
            window_tile[p][i] = window_value(images, first_pixel + i, first_k + p);
        }
        for (int at = item; at < TILE_K * TILE_N; at += GROUP_SIZE) {
            const int p = at / TILE_N, j = at % TILE_N;
            const bool inside = first_k + p < WINDOW && first_channel + j < OUT_CHANNELS;
            weight_tile[p][j] =
                inside ? weights[(first_k + p) * OUT_CHANNELS + first_channel + j] : 0.0f;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll ITER_K
        for (int p = 0; p < TILE_K; p++)
#pragma unroll
            for (int i = 0; i < ITER_M; i++)
#pragma unroll
                for (int j = 0; j < ITER_N; j++)
                    sums[i][j] += window_tile[p][y + i * GROUP_M] * weight_tile[p][x + j * GROUP_N];
        barrier(CLK_LOCAL_MEM_FENCE);
    }

#pragma unroll
    for (int i = 0; i < ITER_M; i++) {
        const int pixel = first_pixel + y + i * GROUP_M;
#pragma unroll
        for (int j = 0; j < ITER_N; j++) {
            const int channel = first_channel + x + j * GROUP_N;
            if (pixel < PIXELS && channel < OUT_CHANNELS)
                output[pixel * OUT_CHANNELS + channel] = sums[i][j];
        }
    }
}

#endif
