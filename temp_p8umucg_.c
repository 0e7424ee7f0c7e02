#define grid_size_x 2
#define grid_size_y 1
#define grid_size_z 1
#define block_size_x 64
#define block_size_y 1
#define block_size_z 1
#define TILE 4
#define SUMS 4
#define kernel_tuner 1
#line 1
#define TAPS 448
// A long filter, unrolled in full over a tile in shared memory. It is slow to build and quick to run.
extern "C" __global__ void heavy(int n, const float *x, float *y)
{
    __shared__ float tile[block_size_x * TILE + TAPS];
    const int first = blockIdx.x * block_size_x * TILE;
    for (int i = threadIdx.x; i < block_size_x * TILE + TAPS; i += block_size_x)
        tile[i] = first + i < n + TAPS ? x[first + i] : 0;
    __syncthreads();
#pragma unroll 1
    for (int t = 0; t < TILE; t++) {
        const int i = t * block_size_x + threadIdx.x;
        float sums[SUMS] = {0}, total = 0;
#pragma unroll
        for (int j = 0; j < TAPS; j++)
            sums[j % SUMS] += tile[i + j] * (j + 1);
        for (int s = 0; s < SUMS; s++)
            total += sums[s];
        if (first + i < n)
            y[first + i] = total;
    }
}
