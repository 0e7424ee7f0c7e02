/* y = (x - zero_point) * scale. A work-item converts STEPS vectors of WIDTH elements. */

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)

#if WIDTH == 1
typedef char bytes;
typedef float floats;
#define WIDEN(v) ((int)(v))
#define TO_FLOAT(v) ((float)(v))
#else
typedef JOIN(char, WIDTH) bytes;
typedef JOIN(float, WIDTH) floats;
#define WIDEN JOIN(convert_int, WIDTH)
#define TO_FLOAT JOIN(convert_float, WIDTH)
#endif

__kernel void convert(ulong n, __global const char *restrict x, __global float *restrict y, char zero_point, float scale)
{
    /* A GPU wants neighbouring work-items on neighbouring vectors; a CPU wants each work-item to stay on its own. */
    const ulong stride = INTERLEAVED ? get_local_size(0) : 1, whole = n / WIDTH;
    const ulong first = get_group_id(0) * get_local_size(0) * STEPS + get_local_id(0) * (INTERLEAVED ? 1 : STEPS);
    const ulong end = min(whole, first + STEPS * stride);

    /* Buffers start on a boundary of the largest vector type, so these casts are aligned. */
#pragma unroll 4
    for (ulong i = first; i < end; i += stride)
        ((__global floats *)y)[i] = TO_FLOAT(WIDEN(((__global const bytes *)x)[i]) - (int)zero_point) * scale;

    if (get_global_id(0) == 0)
        for (ulong i = whole * WIDTH; i < n; i++)
            y[i] = (float)(x[i] - zero_point) * scale;
}
