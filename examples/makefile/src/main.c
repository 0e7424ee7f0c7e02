#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "blur.h"

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int count, char **words) {
    if (count != 3) return fprintf(stderr, "usage: bench SIDE OUTPUT\n"), 2;
    int side = atoi(words[1]);
    size_t size = (size_t)side * side;
    unsigned char *in = malloc(size);
    unsigned char *out = malloc(size);
    for (size_t i = 0; i < size; i++) in[i] = out[i] = i * 2654435761u >> 13;

    double began = now_ms();
    blur(side, in, out);
    printf("took %f ms\n", now_ms() - began);

    FILE *file = fopen(words[2], "wb");
    return !file || fwrite(out, 1, size, file) != size || fclose(file);
}
