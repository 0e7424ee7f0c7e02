/* y = A x, with A stored as TYPE. Fewer bits mean fewer bytes to read, and more numbers in each vector register.
   With -ffast-math the compiler may add in another order, and only then can it vectorise the sums. */
#include <stdint.h>
#include <string.h>

typedef double float64;
typedef float float32;
typedef uint16_t bfloat16;

/* The type in which the arithmetic is done. */
typedef __typeof__(_Generic((TYPE)0, float64: 0.0, default: 0.0f)) real;

/* A bfloat16 is the upper half of a float32. */
static TYPE narrow(double value)
{
    if (sizeof(TYPE) > sizeof(bfloat16))
        return value;
    const float wide = value;
    uint32_t bits;
    memcpy(&bits, &wide, sizeof bits);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static real widen(TYPE value)
{
    if (sizeof(TYPE) > sizeof(bfloat16))
        return value;
    const uint32_t bits = (uint32_t)value << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

void store(int rows, int columns, const double *restrict a, TYPE *restrict stored)
{
    for (long i = 0; i < (long)rows * columns; i++)
        stored[i] = narrow(a[i]);
}

static inline void some_rows(int count, int columns, const TYPE *restrict a, const real *restrict x, double *restrict y)
{
    real sums[ROWS] = {0};
    for (int column = 0; column < columns; column++)
        for (long row = 0; row < count; row++)
            sums[row] += widen(a[row * columns + column]) * x[column];
    for (int row = 0; row < count; row++)
        y[row] = sums[row];
}

void matvec(int rows, int columns, const TYPE *restrict stored, const double *restrict x, double *restrict y)
{
    real rounded_x[columns];
    for (int column = 0; column < columns; column++)
        rounded_x[column] = x[column];

    long row = 0;
    for (; row + ROWS <= rows; row += ROWS)
        some_rows(ROWS, columns, stored + row * columns, rounded_x, y + row);
    for (; row < rows; row++)
        some_rows(1, columns, stored + row * columns, rounded_x, y + row);
}
