// A five-point average of a grid with a border. Each work-item handles TILE_X by TILE_Y points.
__kernel void stencil(int n, __global const float *x, __global float *y)
{
    const int left = get_group_id(0) * block_size_x * TILE_X + get_local_id(0);
    const int top = get_global_id(1) * TILE_Y;
    for (int j = 0; j < TILE_Y; j++) {
        for (int i = 0; i < TILE_X; i++) {
            const int row = top + j, column = left + i * block_size_x;
            const int at = (row + 1) * (n + 2) + column + 1;
            if (row < n && column < n)
                y[row * n + column] = (x[at] + x[at - 1] + x[at + 1] + x[at - n - 2] + x[at + n + 2]) * 0.2f;
        }
    }
}
