// Several time steps of a heat stencil in one launch. Each block works on its tile and a halo that shrinks each step.
#define halo temporal_tiling_factor
#define block_width (block_size_x * tile_size_x)
#define block_height (block_size_y * tile_size_y)
#define width (block_width + 2 * halo)
#define height (block_height + 2 * halo)
#define FOR_CELLS(margin)                                                      \
    for (int y = margin + threadIdx.y; y < height - (margin); y += block_size_y) \
        for (int x = margin + threadIdx.x; x < width - (margin); x += block_size_x)

// The chip's edges wrap around. As a helper without __device__, this needs NVRTC's -default-device.
inline int cell(int y, int x)
{
    const int row = (blockIdx.y * block_height + y - halo + grid_height) % grid_height;
    const int column = (blockIdx.x * block_width + x - halo + grid_width) % grid_width;
    return row * grid_width + column;
}

__global__ void calculate_temp(const float *power, const float *temp, float *temp_dst, const float Rx_1,
                               const float Ry_1, const float Rz_1, const float step_div_cap)
{
    __shared__ float heat[2][height][width];
    FOR_CELLS(0) heat[0][y][x] = temp[cell(y, x)];
    __syncthreads();
#pragma unroll loop_unroll_factor_t
    for (int t = 0; t < temporal_tiling_factor; t++) {
        const auto &before = heat[t % 2];
        FOR_CELLS(t + 1) {
            const float own = before[y][x];
            const float across = (before[y][x - 1] + before[y][x + 1] - 2 * own) * Rx_1;
            const float down = (before[y - 1][x] + before[y + 1][x] - 2 * own) * Ry_1;
            heat[1 - t % 2][y][x] = own + step_div_cap * (power[cell(y, x)] + across + down - own * Rz_1);
        }
        __syncthreads();
    }
    FOR_CELLS(halo) {
        if (blockIdx.y * block_height + y - halo < grid_height && blockIdx.x * block_width + x - halo < grid_width)
            temp_dst[cell(y, x)] = heat[halo % 2][y][x];
    }
}
