// For CPUs: a work-group is a single work-item, which computes TILES tiles of OUTPUTS vectors.
//
// The window slides by unaligned loads, which hit the L1 cache and cost less than shuffles.
#if STYLE == VECTORS

#define TILE (OUTPUTS * LANES)

typedef pack unaligned_pack __attribute__((aligned(REAL_BYTES)));
typedef union {
    pack whole;
    element lanes[LANES];
} split_pack;

INLINE void store_lanes(__global element *out, const long count, const int exchanged,
                        const long at, const pack results)
{
    const split_pack split = {results};
#pragma nounroll
    for (int lane = 0; lane < LANES; lane++)
        store(out, count, exchanged, at + lane, split.lanes[lane]);
}

INLINE pack padded_pack(__global const element *signal, const long length, const long at)
{
    if (at >= 0 && at + LANES <= length)
        return *(__global const unaligned_pack *)(signal + at);
    split_pack split;
#pragma nounroll
    for (int lane = 0; lane < LANES; lane++)
        split.lanes[lane] = padded(signal, length, at + lane);
    return split.whole;
}

// The results, last first and conjugated: what store() does to an exchanged problem's, a pack at a time.
INLINE pack unexchanged(const pack results)
{
    const split_pack split = {results};
    split_pack reversed;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        reversed.lanes[lane] = split.lanes[LANES - 1 - lane];
#if PARTS == 2
    reversed.whole.odd = -reversed.whole.odd;
#endif
    return reversed.whole;
}

__kernel FULL_WIDTH void sliding_window(ARGUMENTS)
{
    __global const element *signal = SIGNAL;
#if SMALL
    element weights[SMALL_TAPS];
#pragma unroll
    for (int j = 0; j < SMALL_TAPS; j++)
        weights[j] = WEIGHTS[j];
#else
    __global const element *weights = WEIGHTS;
#endif

    long at = (long)get_global_id(0) * (TILES * TILE);
    const long end = at + TILES * TILE < count ? at + TILES * TILE : count;
    // Tiles that start from `before` up to here read no padding, and so lie inside the output too.
    const long last_inner = before + length - (TAPS - 1) - TILE;
    const long last_whole = last_inner < end - TILE ? last_inner : end - TILE;

    while (at < end) {
        if (at < before || at > last_whole) {
            pack result = IDENTITY;
#pragma nounroll
            for (long j = 0; j < taps; j++)
                result = combine(result, padded_pack(signal, length, at - before + j), WEIGHTS[j]);
            store_lanes(out, count, exchanged, at, result);
            at += LANES;
            continue;
        }
#pragma nounroll
        for (; at <= last_whole; at += TILE) {
            __global const element *window = signal + (at - before);
            pack results[OUTPUTS];
#pragma unroll
            for (int k = 0; k < OUTPUTS; k++)
                results[k] = IDENTITY;
            UNROLL_IF_SMALL
            for (long j = 0; j < TAPS; j++)
#pragma unroll
                for (int k = 0; k < OUTPUTS; k++)
                    results[k] = combine(
                        results[k], *(__global const unaligned_pack *)(window + j + k * LANES), weights[j]);
            if (exchanged) {
#pragma unroll
                for (int k = 0; k < OUTPUTS; k++)
                    *(__global unaligned_pack *)(out + (count - at - (k + 1) * LANES)) = unexchanged(results[k]);
            } else {
#pragma unroll
                for (int k = 0; k < OUTPUTS; k++)
                    *(__global unaligned_pack *)(out + at + k * LANES) = results[k];
            }
        }
    }
}

#endif
