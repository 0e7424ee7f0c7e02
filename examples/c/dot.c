/* The dot product of two vectors, in SUMS partial sums that the compiler can keep in vector registers. */
void dot(int n, const float *restrict x, const float *restrict y, float *restrict result)
{
    float sums[SUMS] = {0}, total = 0;
    int i = 0;
    for (; i + SUMS <= n; i += SUMS)
        for (int s = 0; s < SUMS; s++)
            sums[s] += x[i + s] * y[i + s];
    for (; i < n; i++)
        total += x[i] * y[i];
    for (int s = 0; s < SUMS; s++)
        total += sums[s];
    *result = total;
}
