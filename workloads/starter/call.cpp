// y = a * x + y, in runs of WORK elements that the compiler can unroll and vectorise.
void saxpy(int n, float a, const float *__restrict x, float *__restrict y)
{
    int i = 0;
    for (; i + WORK <= n; i += WORK)
        for (int j = i; j < i + WORK; j++)
            y[j] = a * x[j] + y[j];
    for (; i < n; i++)
        y[i] = a * x[i] + y[i];
}
