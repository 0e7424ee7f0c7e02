// The baseline: one work-item for each element of the output.
#if STYLE == PLAIN

__kernel void conv2d_plain(__global const float *restrict images,
                           __global const float *restrict weights,
                           __global float *restrict output)
{
    const int element = get_global_id(0);
    if (element >= PIXELS * OUT_CHANNELS)
        return;
    const int pixel = element / OUT_CHANNELS;
    const int channel = element % OUT_CHANNELS;

    float sum = 0.0f;
    for (int dy = 0; dy < FILTER_SIZE; dy++)
        for (int dx = 0; dx < FILTER_SIZE; dx++) {
            const int y = TOP_OF(pixel) + dy - PADDING;
            const int x = LEFT_OF(pixel) + dx - PADDING;
            if (y < 0 || y >= HEIGHT || x < 0 || x >= WIDTH)
                continue;
            const int source = ((IMAGE_OF(pixel) * HEIGHT + y) * WIDTH + x) * IN_CHANNELS;
            const int tap = (dy * FILTER_SIZE + dx) * IN_CHANNELS;
            for (int c = 0; c < IN_CHANNELS; c++)
                sum += images[source + c] * weights[(tap + c) * OUT_CHANNELS + channel];
        }
    output[element] = sum;
}

#endif
