void poly_horner_u4(int n, const float *restrict c, const float *restrict x, float *restrict y)
{
    int i = 0;
    for (; i + 4 <= n; i += 4) {
        y[i + 0] = (c[0] + x[i + 0] * (c[1] + x[i + 0] * (c[2] + x[i + 0] * c[3])));
        y[i + 1] = (c[0] + x[i + 1] * (c[1] + x[i + 1] * (c[2] + x[i + 1] * c[3])));
        y[i + 2] = (c[0] + x[i + 2] * (c[1] + x[i + 2] * (c[2] + x[i + 2] * c[3])));
        y[i + 3] = (c[0] + x[i + 3] * (c[1] + x[i + 3] * (c[2] + x[i + 3] * c[3])));
    }
    for (; i < n; i++)
        y[i] = (c[0] + x[i] * (c[1] + x[i] * (c[2] + x[i] * c[3])));
}
