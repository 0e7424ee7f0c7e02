// FUSE steps of the heat equation on a rod whose ends stay as they are, with a source that grows with time.
// Each work-item advances TILE points. It reads FUSE more on either side, since each step reaches one point further.
__kernel void heat(int n, int steps, int first_step, __global const float *now, __global float *next)
{
    const int start = get_global_id(0) * TILE - FUSE;
    float u[TILE + 2 * FUSE];
    for (int j = 0; j < TILE + 2 * FUSE; j++)
        u[j] = now[clamp(start + j, 0, n - 1)];

    const int last_step = min(first_step + FUSE, steps);
    for (int step = first_step; step < last_step; step++) {
        float left = u[0];
        for (int j = 1; j < TILE + 2 * FUSE - 1; j++) {
            const float here = u[j];
            if (start + j > 0 && start + j < n - 1)
                u[j] = here + 0.25f * (left - 2 * here + u[j + 1]) + 1e-5f * step;
            left = here;
        }
    }

    for (int j = FUSE; j < FUSE + TILE && start + j < n; j++)
        next[start + j] = u[j];
}
