// y = a * x + y. Each work-item handles WORK consecutive elements.
__kernel void saxpy(int n, float a, __global const float *x, __global float *y)
{
    int first = get_global_id(0) * WORK;
    for (int i = first; i < first + WORK; i++)
        if (i < n)
            y[i] = a * x[i] + y[i];
}
