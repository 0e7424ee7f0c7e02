/* y = clamp(scale * x + bias) in bfloat16. The bias may be null. */
#include <stdint.h>
#include <string.h>

typedef uint16_t bfloat16;

typedef struct {
    float scale;
    float low;
    float high;
} Params;

static float widen(bfloat16 value)
{
    const uint32_t bits = (uint32_t)value << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

/* Rounds to the nearest, and ties to even. */
static bfloat16 narrow(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static bfloat16 one(Params params, bfloat16 x, float bias)
{
    float y = params.scale * widen(x) + bias;
    y = y < params.low ? params.low : y;
    y = y > params.high ? params.high : y;
    return narrow(y);
}

void affine(int n, Params params, const bfloat16 *restrict x, const float *restrict bias, bfloat16 *restrict y)
{
    int i = 0;
    for (; i + BLOCK <= n; i += BLOCK)
        for (int j = i; j < i + BLOCK; j++)
            y[j] = one(params, x[j], bias ? bias[j] : 0);
    for (; i < n; i++)
        y[i] = one(params, x[i], bias ? bias[i] : 0);
}
