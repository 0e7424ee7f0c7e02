// y = a * x + y. Each thread handles WORK elements that lie a block apart, so that a warp's accesses are adjacent.
__global__ void saxpy(int n, float a, const float *__restrict__ x, float *__restrict__ y)
{
    int first = blockIdx.x * BLOCK * WORK + threadIdx.x;
    for (int step = 0; step < WORK; step++) {
        int i = first + step * BLOCK;
        if (i < n)
            y[i] = a * x[i] + y[i];
    }
}
