// A long filter, unrolled in full over a tile in local memory. The compiler's back end spends about a second on it.
__kernel void heavy(int n, __global const float *x, __global float *y)
{
    __local float tile[block_size_x * TILE + TAPS];
    const int first = get_group_id(0) * block_size_x * TILE;
    for (int i = get_local_id(0); i < block_size_x * TILE + TAPS; i += block_size_x)
        tile[i] = first + i < n + TAPS ? x[first + i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int t = 0; t < TILE; t++) {
        const int i = t * block_size_x + get_local_id(0);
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
