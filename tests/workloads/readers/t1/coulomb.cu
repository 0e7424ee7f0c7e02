// The potential of some charges on a plane. An atom is its x, y, z and charge.
__constant__ float4 atoms[8];
__constant__ float spacing;

extern "C" __global__ void directCoulombSum(int atom_count, float *energy)
{
    extern __shared__ float sums[];
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;
    const int width = gridDim.x * blockDim.x * OUTER_UNROLL_FACTOR;
    const int first = (blockIdx.x * blockDim.x + threadIdx.x) * OUTER_UNROLL_FACTOR;
    const int row = blockIdx.y * blockDim.y + threadIdx.y;
    for (int column = first; column < first + OUTER_UNROLL_FACTOR; column++) {
        sums[thread] = 0;
        for (int i = 0; i < atom_count; i++) {
            const float dx = spacing * column - atoms[i].x;
            const float dy = spacing * row - atoms[i].y;
            sums[thread] += atoms[i].w * rsqrtf(dx * dx + dy * dy + atoms[i].z * atoms[i].z);
        }
        energy[row * width + column] = sums[thread];
    }
}
