#include <math.h>

// The potential of some charged atoms on a square grid in the plane z = 0.
// An atom has four fields. LAYOUT says whether they lie together, or each in an array of its own.
enum { X, Y, Z, CHARGE };
#define array_of_structs(atom, field) atoms[4 * (atom) + (field)]
#define struct_of_arrays(atom, field) atoms[(field) * count + (atom)]

void coulomb(int count, int side, float spacing, const float *atoms, float *potential)
{
    for (int row = 0; row < side; row++)
        for (int column = 0; column < side; column++) {
            float sums[LANES] = {0};
            for (int first = 0; first < count; first += LANES)
                for (int lane = 0; lane < LANES; lane++) {
                    const float dx = LAYOUT(first + lane, X) - column * spacing;
                    const float dy = LAYOUT(first + lane, Y) - row * spacing;
                    const float dz = LAYOUT(first + lane, Z);
                    sums[lane] += LAYOUT(first + lane, CHARGE) / sqrtf(dx * dx + dy * dy + dz * dz);
                }
            float sum = 0;
            for (int lane = 0; lane < LANES; lane++)
                sum += sums[lane];
            potential[row * side + column] = sum;
        }
}
