// The baseline: one work-item for each output.
#if STYLE == PLAIN

__kernel void sliding_window(ARGUMENTS)
{
    const long at = get_global_id(0);
    if (at >= count)
        return;
    element result = IDENTITY;
    for (long j = 0; j < taps; j++)
        result = combine(result, padded(SIGNAL, length, at - before + j), WEIGHTS[j]);
    store(out, count, exchanged, at, result);
}

#endif
