// Each work-group reduces one span of the input, and writes its answers as elements. A second launch of the same
// kernel, with one group, reduces those.
//
// Neighbouring work-items read neighbouring vectors, which a GPU coalesces. A group of one, as suits a CPU, reads its
// span in order. Some builds of PoCL do not inline vload, min and max, so there are casts and conditionals instead.

#if LANES == 1
#define BY_LANES(one, four, eight, sixteen) one
#elif LANES == 4
#define BY_LANES(one, four, eight, sixteen) four
#elif LANES == 8
#define BY_LANES(one, four, eight, sixteen) eight
#else
#define BY_LANES(one, four, eight, sixteen) sixteen
#endif

typedef BY_TYPE(BY_LANES(uchar, uchar4, uchar8, uchar16),
                BY_LANES(ushort, ushort4, ushort8, ushort16),
                BY_LANES(uint, uint4, uint8, uint16)) bits_vector;
typedef BY_TYPE(BY_LANES(char, char4, char8, char16),
                BY_LANES(short, short4, short8, short16),
                BY_LANES(int, int4, int8, int16)) signed_vector;

typedef union {
    bits_vector whole;
    signed_vector with_sign;
    bits lanes[LANES];
} vector_view;

// Macros, because passing wide vectors to functions makes CPU compilers warn about calling conventions.
#define COMBINE(a, new_low, new_high, new_peak) \
    (low[a] = LESSER(low[a], new_low), high[a] = GREATER(high[a], new_high), peak[a] = GREATER(peak[a], new_peak))
#define TAKE(a, index)                                         \
    do {                                                       \
        vector_view next = {vectors[index]};                   \
        COMBINE(a, next.whole, next.whole, next.with_sign);    \
    } while (0)

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void reduce(ulong n, __global const bits *x, __global bits *result) {
    __global const bits_vector *vectors = (__global const bits_vector *)x;
    const size_t item = get_local_id(0), group = get_group_id(0), count = n / LANES, step = TILE * GROUP_SIZE;
    const size_t span = (count / step + get_num_groups(0)) / get_num_groups(0) * step;
    const size_t end = LESSER(count, (group + 1) * span);

    // Seeing an element twice changes nothing, so all start from the first, even those that have no share.
    const bits first = x[0];
    bits_vector low[ACCUMULATORS], high[ACCUMULATORS];
    signed_vector peak[ACCUMULATORS];
#pragma unroll
    for (int a = 0; a < ACCUMULATORS; a++) {
        low[a] = high[a] = (bits_vector)(first);
        peak[a] = (signed_vector)((signed_bits)first);
    }

    size_t i = group * span + item;
    for (; i + step - GROUP_SIZE < end; i += step) {
#pragma unroll
        for (int t = 0; t < TILE; t++) TAKE(t % ACCUMULATORS, i + t * GROUP_SIZE);
    }
    for (; i < end; i += GROUP_SIZE) TAKE(0, i);
#pragma unroll
    for (int a = 1; a < ACCUMULATORS; a++) COMBINE(0, low[a], high[a], peak[a]);

    vector_view lows = {low[0]}, highs = {high[0]}, peaks = {.with_sign = peak[0]};
    extremes seen = extremes_of(first);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        extremes in_lane = {lows.lanes[lane], highs.lanes[lane], (signed_bits)peaks.lanes[lane]};
        seen = merged(seen, in_lane);
    }
    for (size_t rest = count * LANES + get_global_id(0); rest < n; rest += get_global_size(0))
        seen = merged(seen, extremes_of(x[rest]));

#if GROUP_SIZE > 1
    __local extremes shared[GROUP_SIZE];
    shared[item] = seen;
    for (size_t active = GROUP_SIZE / 2; active > 0; active /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < active) shared[item] = merged(shared[item], shared[item + active]);
    }
    seen = shared[item];
#endif
    if (item == 0) {
        __global bits *answers = result + group * (WANT_MIN + WANT_MAX);
        if (WANT_MIN) answers[0] = minimum_of(seen);
        if (WANT_MAX) answers[WANT_MIN] = maximum_of(seen);
    }
}
