#include <stdint.h>

// Finds the k largest scores of each row, largest first, with their columns.
// Which of several equal scores is taken depends on the config.

// Keeps the best so far in order, and inserts each score that beats the last of them.
static void by_insertion(int n, int k, const int32_t *row, int32_t *values, int32_t *columns)
{
    int found = 0;
    for (int step = 0; step < n; step++) {
        const int column = BACKWARDS ? n - 1 - step : step;
        if (found == k && row[column] <= values[k - 1])
            continue;
        int place = found < k ? found++ : k - 1;
        for (; place > 0 && values[place - 1] < row[column]; place--) {
            values[place] = values[place - 1];
            columns[place] = columns[place - 1];
        }
        values[place] = row[column];
        columns[place] = column;
    }
}

// Goes over the row k times, and takes the largest score that is left.
static void by_selection(int n, int k, const int32_t *row, int32_t *values, int32_t *columns)
{
    char taken[n];
    for (int column = 0; column < n; column++)
        taken[column] = 0;
    for (int place = 0; place < k; place++) {
        int best = -1;
        for (int step = 0; step < n; step++) {
            const int column = BACKWARDS ? n - 1 - step : step;
            if (!taken[column] && (best < 0 || row[column] > row[best]))
                best = column;
        }
        taken[best] = 1;
        values[place] = row[best];
        columns[place] = best;
    }
}

void topk(int rows, int n, int k, const int32_t *scores, int32_t *values, int32_t *columns)
{
    for (int row = 0; row < rows; row++)
        METHOD(n, k, scores + row * n, values + row * k, columns + row * k);
}
