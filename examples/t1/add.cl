__kernel void add(__global const float *a, __global const float *b, __global float *sum, int n)
{
    const int first = get_global_id(0) * ITEMS;
    for (int i = first; i < first + ITEMS && i < n; i++)
        sum[i] = a[i] + b[i];
}
