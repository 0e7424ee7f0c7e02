#include <stdio.h>
#include <stdlib.h>

static int is_prime(int number) {
    for (int divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0) return 0;
    return 1;
}

int main(int count, char **words) {
    if (count != 2) return fprintf(stderr, "usage: primes LIMIT\n"), 2;
    int limit = atoi(words[1]);
    int primes = 0;
    /* Large numbers take longer, so it matters how they are dealt out. */
#pragma omp parallel for schedule(runtime) reduction(+ : primes)
    for (int number = 2; number < limit; number++) primes += is_prime(number);
    printf("%d primes\n", primes);
}
