void poly_split_u2(int n, const float *restrict c, const float *restrict x, float *restrict y)
{
    int i = 0;
    for (; i + 2 <= n; i += 2) {
        y[i + 0] = ((c[0] + (x[i + 0] * x[i + 0]) * c[2]) + x[i + 0] * (c[1] + (x[i + 0] * x[i + 0]) * c[3]));
        y[i + 1] = ((c[0] + (x[i + 1] * x[i + 1]) * c[2]) + x[i + 1] * (c[1] + (x[i + 1] * x[i + 1]) * c[3]));
    }
    for (; i < n; i++)
        y[i] = ((c[0] + (x[i] * x[i]) * c[2]) + x[i] * (c[1] + (x[i] * x[i]) * c[3]));
}
