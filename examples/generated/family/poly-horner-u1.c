void poly_horner_u1(int n, const float *restrict c, const float *restrict x, float *restrict y)
{
    int i = 0;
    for (; i + 1 <= n; i += 1) {
        y[i + 0] = (c[0] + x[i + 0] * (c[1] + x[i + 0] * (c[2] + x[i + 0] * c[3])));
    }
    for (; i < n; i++)
        y[i] = (c[0] + x[i] * (c[1] + x[i] * (c[2] + x[i] * c[3])));
}
