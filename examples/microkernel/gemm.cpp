// c = a * b, from a family of micro-kernels. Each keeps a tile of MR rows by NR columns of c in registers.
#include <stddef.h>

// Lay b out in panels of NR columns, each in the order in which a micro-kernel reads it. Zeros fill the last one.
template <int NR>
void pack(size_t n, size_t k, const float *b, float *packed)
{
    for (size_t first = 0; first < n; first += NR)
        for (size_t depth = 0; depth < k; depth++)
            for (size_t column = first; column < first + NR; column++)
                *packed++ = column < n ? b[depth * n + column] : 0;
}

// Compute one tile. At an edge it has fewer `rows` or `columns`: the last row is read again, and not stored.
template <int MR, int NR>
static void tile(size_t rows, size_t columns, size_t n, size_t k, const float *a, const float *panel, float *c)
{
    const float *a_rows[MR];
    for (size_t row = 0; row < MR; row++)
        a_rows[row] = a + (row < rows ? row : rows - 1) * k;

    float sums[MR][NR] = {};
    for (size_t depth = 0; depth < k; depth++)
        for (size_t row = 0; row < MR; row++)
            for (size_t column = 0; column < NR; column++)
                sums[row][column] += a_rows[row][depth] * panel[depth * NR + column];

    for (size_t row = 0; row < MR && row < rows; row++)
        for (size_t column = 0; column < NR && column < columns; column++)
            c[row * n + column] = sums[row][column];
}

template <int MR, int NR>
static void gemm(size_t m, size_t n, size_t k, const float *a, const float *packed, float *c)
{
    for (size_t row = 0; row < m; row += MR)
        for (size_t column = 0; column < n; column += NR)
            tile<MR, NR>(m - row, n - column, n, k, a + row * k, packed + column * k, c + row * n + column);
}

#define UKERNEL(rows, columns)                                                                                 \
    void ukernel_##rows##x##columns(size_t m, size_t n, size_t k, const float *a, const float *packed, float *c) \
    {                                                                                                          \
        gemm<rows, columns>(m, n, k, a, packed, c);                                                            \
    }

UKERNEL(1, 8)
UKERNEL(1, 16)
UKERNEL(4, 8)
UKERNEL(4, 16)
