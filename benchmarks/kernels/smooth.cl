// A three-point average. Each work-item handles TILE elements.
__kernel void smooth(int n, __global const float *x, __global float *y)
{
    const int first = STRIDED ? get_group_id(0) * block_size_x * TILE + get_local_id(0) : get_global_id(0) * TILE;
#if UNROLL
#pragma unroll 2
#endif
    for (int t = 0; t < TILE; t++) {
        const int i = first + t * (STRIDED ? block_size_x : 1);
        if (i < n)
            y[i] = (x[i] + x[i + 1] + x[i + 2]) / 3;
    }
}
