/* c = a b, in tiles of ROWS by COLUMNS that stay in registers for DEPTH steps of the sum. */

static inline int least(int x, int y)
{
    return x < y ? x : y;
}

static inline __attribute__((always_inline)) void add_tile(
    int rows, int columns, int depth, int n, int k, const float *a, const float *b, float *c)
{
    float sums[ROWS][COLUMNS] = {{0}};
    for (int p = 0; p < depth; p++)
        for (int i = 0; i < rows; i++)
            for (int j = 0; j < columns; j++)
                sums[i][j] += a[i * k + p] * b[p * n + j];
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++)
            c[i * n + j] += sums[i][j];
}

void product(int m, int n, int k, const float *a, const float *b, float *c)
{
    for (int i = 0; i < m * n; i++)
        c[i] = 0;
    for (int p = 0; p < k; p += DEPTH)
#if ROWS_FIRST
        for (int i = 0; i < m; i += ROWS)
            for (int j = 0; j < n; j += COLUMNS) {
#else
        for (int j = 0; j < n; j += COLUMNS)
            for (int i = 0; i < m; i += ROWS) {
#endif
                int rows = least(ROWS, m - i), columns = least(COLUMNS, n - j), depth = least(DEPTH, k - p);
                if (rows == ROWS && columns == COLUMNS)
                    add_tile(ROWS, COLUMNS, depth, n, k, a + i * k + p, b + p * n + j, c + i * n + j);
                else
                    add_tile(rows, columns, depth, n, k, a + i * k + p, b + p * n + j, c + i * n + j);
            }
}
