#include "blur.h"

void blur(int side, const unsigned char *restrict in, unsigned char *restrict out) {
    for (int y = 1; y < side - 1; y++) {
        for (int x = 1; x < side - 1; x++) {
            unsigned short sum = 0;
            for (int dy = -1; dy <= 1; dy++)
                for (int dx = -1; dx <= 1; dx++) sum += in[(y + dy) * side + x + dx];
            out[y * side + x] = sum / 9;
        }
    }
}
