// For devices without shuffles: a work-group stages its window and its weights in local memory.
//
// A work-item's outputs lie GROUP apart, so that global accesses coalesce and local ones fall into
// different banks. The general variant takes the weights GROUP at a time; the small one all at once.
#if STYLE == LOCAL

#define CHUNK (SMALL ? SMALL_TAPS : GROUP)
#define WINDOW (GROUP * OUTPUTS + CHUNK - 1)

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void sliding_window(ARGUMENTS)
{
    __local element window[WINDOW];
    __local element weights[CHUNK];

    const int item = get_local_id(0);
    const long first = (long)get_group_id(0) * (GROUP * OUTPUTS);

    element results[OUTPUTS];
#pragma unroll
    for (int k = 0; k < OUTPUTS; k++)
        results[k] = IDENTITY;

    for (long done = 0; done < TAPS; done += CHUNK) {
        for (int i = item; i < WINDOW; i += GROUP)
            window[i] = padded(SIGNAL, length, first - before + done + i);
        for (int j = item; j < CHUNK; j += GROUP)
            weights[j] = padded(WEIGHTS, TAPS, done + j);
        barrier(CLK_LOCAL_MEM_FENCE);

        // A short last chunk stops early: a zero weight is not neutral to a minimum or to a NaN.
        const int steps = SMALL || TAPS - done > CHUNK ? CHUNK : TAPS - done;
        UNROLL_IF_SMALL
        for (int j = 0; j < steps; j++)
#pragma unroll
            for (int k = 0; k < OUTPUTS; k++)
                results[k] = combine(results[k], window[k * GROUP + item + j], weights[j]);
        if (!SMALL)
            barrier(CLK_LOCAL_MEM_FENCE);
    }

#pragma unroll
    for (int k = 0; k < OUTPUTS; k++)
        store(out, count, exchanged, first + k * GROUP + item, results[k]);
}

#endif
