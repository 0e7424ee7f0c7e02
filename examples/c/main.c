#include <stdio.h>

void dot(int n, const float *x, const float *y, float *result);

int main(void)
{
    static float x[4096], y[4096];
    float result;
    for (int i = 0; i < 4096; i++)
        x[i] = i % 4, y[i] = 2;
    dot(4096, x, y, &result);
    printf("%g, with %d sums\n", result, SUMS);
    return 0;
}
