// Scales a matrix. Each work-item takes ROWS rows of one column.
__kernel void scale(__global const float *x, __global float *y, float factor, int width, int height)
{
    const int column = get_global_id(0);
    const int first = get_global_id(1) * ROWS;
    for (int row = first; row < first + ROWS && row < height && column < width; row++)
        y[row * width + column] = factor * x[row * width + column];
}
