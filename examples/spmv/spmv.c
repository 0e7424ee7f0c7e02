/* y = A x for a matrix in CSR form. Each row is added up in SUMS separate sums. */
void spmv(int rows, const int *starts, const int *columns, const float *values, const float *x, float *y)
{
    for (int row = 0; row < rows; row++) {
        int at = starts[row], end = starts[row + 1];
        float sums[SUMS] = {0};
        for (; at + SUMS <= end; at += SUMS)
            for (int s = 0; s < SUMS; s++)
                sums[s] += values[at + s] * x[columns[at + s]];
        float sum = 0;
        for (; at < end; at++)
            sum += values[at] * x[columns[at]];
        for (int s = 0; s < SUMS; s++)
            sum += sums[s];
        y[row] = sum;
    }
}
