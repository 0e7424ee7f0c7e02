// C = A' B for square matrices. A block stages KWG rows of A and B, and each thread keeps its part of C in registers.
#define MWI (MWG / MDIMC)
#define NWI (NWG / NDIMC)

extern __shared__ float dynamic_memory[];

template <typename real, int unroll = 1>
__global__ void Xgemm(const int size, const real *__restrict__ a, const real *__restrict__ b, real *c)
{
    real *staged_a = reinterpret_cast<real *>(dynamic_memory);
    real *staged_b = staged_a + KWG * MWG;
    const int thread = threadIdx.y * MDIMC + threadIdx.x;
    real sums[NWI][MWI] = {};
    for (int first = 0; first < size; first += KWG) {
        for (int i = thread; i < KWG * MWG; i += MDIMC * NDIMC)
            staged_a[i] = a[(first + i / MWG) * size + blockIdx.x * MWG + i % MWG];
        for (int i = thread; i < KWG * NWG; i += MDIMC * NDIMC)
            staged_b[i] = b[(first + i / NWG) * size + blockIdx.y * NWG + i % NWG];
        __syncthreads();
#pragma unroll unroll
        for (int k = 0; k < KWG; k++)
            for (int n = 0; n < NWI; n++)
                for (int m = 0; m < MWI; m++)
                    sums[n][m] += staged_a[k * MWG + m * MDIMC + threadIdx.x] * staged_b[k * NWG + n * NDIMC + threadIdx.y];
        __syncthreads();
    }
    for (int n = 0; n < NWI; n++)
        for (int m = 0; m < MWI; m++)
            c[(blockIdx.y * NWG + n * NDIMC + threadIdx.y) * size + blockIdx.x * MWG + m * MDIMC + threadIdx.x] = sums[n][m];
}
