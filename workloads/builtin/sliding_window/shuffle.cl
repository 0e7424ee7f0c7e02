// For devices with sub-groups: the window lives in registers, and lanes read it by shuffles.
//
// A sub-group of W lanes makes OUTPUTS * W consecutive outputs, a lane's lying W apart. It takes the
// weights W at a time and refills one register between chunks. The driver chooses W, so the small
// variant, which is the same loop unrolled, keeps the refill for sub-groups narrower than its weights.
#if STYLE == SHUFFLE

#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif

// sub_group_shuffle() takes scalars only.
INLINE element from_lane(const element x, const uint lane)
{
#if PARTS == 2
    const REAL real_part = sub_group_shuffle(x.x, lane);
    const REAL imaginary_part = sub_group_shuffle(x.y, lane);
    return (element)(real_part, imaginary_part);
#else
    return sub_group_shuffle(x, lane);
#endif
}

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void sliding_window(ARGUMENTS)
{
    const uint width = get_sub_group_size();
    const uint lane = get_sub_group_local_id();
    // Only a group's last sub-group can be narrower than the others.
    const long items_before = (long)get_group_id(0) * GROUP + get_sub_group_id() * get_max_sub_group_size();
    const long first = items_before * OUTPUTS + lane;

    element results[OUTPUTS], window[OUTPUTS + 1];
#pragma unroll
    for (int k = 0; k < OUTPUTS; k++)
        results[k] = IDENTITY;
#pragma unroll
    for (int k = 0; k <= OUTPUTS; k++)
        window[k] = padded(SIGNAL, length, first - before + k * width);
    element own_weight = padded(WEIGHTS, TAPS, lane);

    uint shift = 0;
    UNROLL_IF_SMALL
    for (long j = 0; j < TAPS; j++, shift++) {
        if (shift == width) {
#pragma unroll
            for (int k = 0; k < OUTPUTS; k++)
                window[k] = window[k + 1];
            window[OUTPUTS] = padded(SIGNAL, length, first - before + j + OUTPUTS * width);
            own_weight = padded(WEIGHTS, TAPS, j + lane);
            shift = 0;
        }
        const element weight = from_lane(own_weight, shift);
        const uint source = lane + shift < width ? lane + shift : lane + shift - width;
        // The lanes below `shift` are read by those that wrapped around, which want the next register.
#pragma unroll
        for (int k = 0; k < OUTPUTS; k++)
            results[k] = combine(results[k], from_lane(lane < shift ? window[k + 1] : window[k], source), weight);
    }

#pragma unroll
    for (int k = 0; k < OUTPUTS; k++)
        store(out, count, exchanged, first + k * width, results[k]);
}

#endif
