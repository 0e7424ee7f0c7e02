/* What a programmer would write without a tuner, and the loops that measure the machine. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

void convert(size_t n, const int8_t *restrict x, float *restrict y)
{
    for (size_t i = 0; i < n; i++)
        y[i] = (float)(x[i] - 1) * 0.25f;
}

/* These ignore NaN, which the built-in workload may not. */
#define REDUCE(name, type) \
    void minmax_##name(size_t n, const type *restrict x, type *restrict y) \
    { \
        type low = x[0], high = x[0]; \
        for (size_t i = 1; i < n; i++) { \
            low = x[i] < low ? x[i] : low; \
            high = x[i] > high ? x[i] : high; \
        } \
        y[0] = low, y[1] = high; \
    } \
    void max_##name(size_t n, const type *restrict x, type *restrict y) \
    { \
        type high = x[0]; \
        for (size_t i = 1; i < n; i++) \
            high = x[i] > high ? x[i] : high; \
        y[0] = high; \
    }

REDUCE(float16, _Float16)
REDUCE(float32, float)
REDUCE(uint8, uint8_t)

void read_all(size_t n, const uint64_t *restrict x, uint64_t *restrict y)
{
    uint64_t seen = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < n; i++)
        seen |= x[i];
    y[0] = seen;
}

void write_all(size_t n, const uint8_t *restrict x, uint8_t *restrict y)
{
    /* Two values, since an answer that is one constant is refused. */
    memset(y, x[0], n / 2);
    memset(y + n / 2, ~x[0], n - n / 2);
}

void copy_all(size_t n, const uint8_t *restrict x, uint8_t *restrict y)
{
    memcpy(y, x, n);
}

/* n dependent multiplications. The chain runs on through `state`, so calls cannot overlap. */
void chain(size_t n, const uint64_t *restrict x, uint64_t *restrict y)
{
    static uint64_t state = 3;
    uint64_t value = state;
    for (size_t i = 0; i < n; i++)
        value = value * value + 1;
    state = value;
    y[0] = x[0];
}
