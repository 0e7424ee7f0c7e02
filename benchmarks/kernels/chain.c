/* A chain of dependent steps. LENGTH is in thousandths, so the true ranking is known. COPY is only a tag. */
#include <stdint.h>

void chain(uint64_t n, uint64_t *y)
{
    uint64_t state = COPY + 1;
    for (uint64_t i = 0; i < n * LENGTH / 1000; i++) {
        state = state * 6364136223846793005u + 1;
        __asm__ volatile("" : "+r"(state));
    }
    *y = n;
}
