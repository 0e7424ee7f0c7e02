// Copies the values above a threshold to the front of `kept`, in any order, and counts them.
// Each work-item looks at ITEMS values. With AGGREGATE, it reserves room for all that it keeps with one atomic.
__kernel void compact(int n, float threshold, __global const float *x, __global float *kept, __global int *count)
{
    const int first = get_global_id(0) * ITEMS;
    const int end = min(first + ITEMS, n);
#if AGGREGATE
    int mine = 0;
    for (int i = first; i < end; i++)
        mine += x[i] > threshold;
    int place = atomic_add(count, mine);
    for (int i = first; i < end; i++)
        if (x[i] > threshold)
            kept[place++] = x[i];
#else
    for (int i = first; i < end; i++)
        if (x[i] > threshold)
            kept[atomic_inc(count)] = x[i];
#endif
}
