// A 2D convolution, written to Kernel Tuner's conventions. The filter is both a constant and an argument.
#ifndef image_width
#define image_width 4096
#define image_height 4096
#endif
#define input_width (image_width + filter_width - 1)
#define input_height (image_height + filter_height - 1)
#define block_width (block_size_x * tile_size_x)
#define block_height (block_size_y * tile_size_y)
#define staged_width (block_width + filter_width - 1)
#define staged_height (block_height + filter_height - 1)

static_assert(kernel_tuner && block_size_z == 1, "Kernel Tuner's macros are missing");
static_assert(grid_size_x == (image_width + block_width - 1) / block_width, "the grid has another width");
static_assert(grid_size_y == (image_height + block_height - 1) / block_height, "the grid has another height");

__constant__ float d_filter[33 * 33];

extern "C" __global__ void convolution_kernel(float *output, const float *input, const float *filter)
{
    const int left = blockIdx.x * block_width;
    const int top = blockIdx.y * block_height;
#if use_shmem
    __shared__ float staged[staged_height][staged_width + use_padding];
    for (int y = threadIdx.y; y < staged_height && top + y < input_height; y += block_size_y)
        for (int x = threadIdx.x; x < staged_width && left + x < input_width; x += block_size_x)
            staged[y][x] = input[(top + y) * input_width + left + x];
    __syncthreads();
#define PIXEL(y, x) staged[y][x]
#else
#define PIXEL(y, x) input[(top + y) * input_width + left + x]
#endif
    const float *weights = use_cmem ? d_filter : filter;
    for (int y = threadIdx.y; y < block_height && top + y < image_height; y += block_size_y) {
        for (int x = threadIdx.x; x < block_width && left + x < image_width; x += block_size_x) {
            float sum = 0;
            for (int i = 0; i < filter_height; i++)
                for (int j = 0; j < filter_width; j++)
                    sum += PIXEL(y + i, x + j) * weights[i * filter_width + j];
            output[(top + y) * image_width + left + x] = sum;
        }
    }
}
