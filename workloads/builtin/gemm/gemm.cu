// A block computes one tile of C, and each of its threads keeps ITER_M x ITER_N sums in registers. The block walks along
// k in slices of ITER_K. While it multiplies one slice out of shared memory, the next is on its way from global memory
// into registers, and from there into a second buffer. So a slice costs one barrier.
//
// The main loop has no test for an edge. Rows and columns beyond an edge repeat ones within it, and their sums are never
// stored. If k is no multiple of ITER_K, the short slice is the first one, which is fetched before the loop.
//
// A quad is four neighbouring floats. The arrays must be aligned to 16 bytes, as cudaMalloc's are.

constexpr int THREADS = GROUP_M * GROUP_N;
constexpr int BLOCK_M = GROUP_M * ITER_M;
constexpr int BLOCK_N = GROUP_N * ITER_N;
constexpr int LANES_M = WARP_LANES / LANES_N;
constexpr int WARPS_N = GROUP_N / LANES_N;

// Neighbouring threads fetch neighbouring quads of a row. The block covers a slice in several passes.
constexpr int A_ROW_QUADS = ITER_K / 4;
constexpr int A_PASS_ROWS = THREADS / A_ROW_QUADS;
constexpr int A_PASSES = BLOCK_M / A_PASS_ROWS;
constexpr int B_ROW_QUADS = BLOCK_N / 4;
constexpr int B_PASS_ROWS = THREADS / B_ROW_QUADS;
constexpr int B_PASSES = ITER_K / B_PASS_ROWS;

// A's slice is stored transposed, so that a thread reads four rows with one load. The threads that fetched one row of A
// would then all write to one bank. A gap after every four values of k spreads a warp over all 32 banks.
constexpr int A_GAP = 32 / A_ROW_QUADS;
constexpr int A_FLOATS = A_ROW_QUADS * (4 * BLOCK_M + A_GAP);
constexpr int BUFFER_BYTES = 4 * (A_FLOATS + ITER_K * BLOCK_N);

// Blocks that run together cover a band of this many rows of tiles, so that they share both A and B in the L2 cache.
constexpr int BAND_TILES = 8;

struct Place {
    int row;
    int column;
};

// A thread's share of a slice, on its way to shared memory.
struct Share {
    float a[A_PASSES][4];
    float b[B_PASSES][4];
};

// What a thread multiplies for one value of k.
struct Factors {
    float a[ITER_M];
    float b[ITER_N];
};

// Where a thread's share of the next slice lies in global memory.
struct Source {
    const float *a[A_PASSES];
    const float *b;
    int b_columns;  // from `b` to the end of its row
};

// Where a thread's accesses to one buffer start, in bytes. The rest lie at constant distances, which cost no instruction.
struct Cursor {
    int a;
    int b;
};

__device__ __forceinline__ float *in_shared(int bytes) {
    extern __shared__ float4 buffers[];
    return reinterpret_cast<float *>(reinterpret_cast<char *>(buffers) + bytes);
}

__device__ __forceinline__ void load_quad(float *to, const float *from) {
    const float4 quad = *reinterpret_cast<const float4 *>(from);
    to[0] = quad.x;
    to[1] = quad.y;
    to[2] = quad.z;
    to[3] = quad.w;
}

__device__ __forceinline__ void store_quad(float *to, const float *from) {
    *reinterpret_cast<float4 *>(to) = make_float4(from[0], from[1], from[2], from[3]);
}

// Loads the first `count` floats of a quad. In rows that are aligned, a quad is always whole.
template <bool IS_ALIGNED>
__device__ __forceinline__ void load_up_to(float *to, const float *from, int count) {
    if (IS_ALIGNED) {
        load_quad(to, from);
    } else {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (i < count) to[i] = from[i];
        }
    }
}

template <bool IS_ALIGNED>
__device__ __forceinline__ void store_up_to(float *to, const float *from, int count) {
    if (IS_ALIGNED) {
        store_quad(to, from);
    } else {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (i < count) to[i] = from[i];
        }
    }
}

// The first row and column of the block's tile of C. The grid has one axis, since the others end at 65,535.
__device__ __forceinline__ Place place_of_block(int m, int n) {
    const unsigned tiles_m = (m + BLOCK_M - 1u) / BLOCK_M;
    const unsigned tiles_n = (n + BLOCK_N - 1u) / BLOCK_N;
    const unsigned band_start = blockIdx.x / (BAND_TILES * tiles_n) * BAND_TILES;
    const unsigned band_height = min(tiles_m - band_start, unsigned(BAND_TILES));
    const unsigned in_band = blockIdx.x - band_start * tiles_n;
    return {int(band_start + in_band % band_height) * BLOCK_M, int(in_band / band_height) * BLOCK_N};
}

// The first of a thread's sums within the tile. Its others follow in 4 x 4 squares, which lie a warp's squares apart, so
// that a warp reads neighbouring quads. Every four lanes form a 2 x 2 square: NVIDIA's shared memory serves a 128-bit
// load in half the time if lanes read the same address in pairs, and so they do for both A and B.
__device__ __forceinline__ Place place_of_thread() {
    const int warp = threadIdx.x / WARP_LANES;
    const int lane = threadIdx.x % WARP_LANES;
    const int lane_m = lane / (2 * LANES_N) * 2 + lane % 2;
    const int lane_n = lane / 2 % LANES_N;
    return {warp / WARPS_N * LANES_M * ITER_M + 4 * lane_m, warp % WARPS_N * LANES_N * ITER_N + 4 * lane_n};
}

// The quad that a thread fetches in its first pass over a slice whose rows have ROW_QUADS quads.
template <unsigned ROW_QUADS>
__device__ __forceinline__ Place place_of_quad() {
    return {int(threadIdx.x / ROW_QUADS), int(threadIdx.x % ROW_QUADS * 4)};
}

// Where the values of A for one k start in a buffer.
__device__ __forceinline__ int a_offset(unsigned step) {
    return step * BLOCK_M + step / 4 * A_GAP;
}

__device__ __forceinline__ Source first_source(const float *a, const float *b, Place block, int m, int n, int k) {
    const Place in_a = place_of_quad<A_ROW_QUADS>();
    const Place in_b = place_of_quad<B_ROW_QUADS>();
    Source source;
#pragma unroll
    for (int pass = 0; pass < A_PASSES; pass++) {
        const int row = min(block.row + in_a.row + pass * A_PASS_ROWS, m - 1);
        source.a[pass] = a + size_t(row) * k + in_a.column;
    }
    const int column = min(block.column + in_b.column, (n - 1) / 4 * 4);
    source.b = b + size_t(in_b.row) * n + column;
    source.b_columns = n - column;
    return source;
}

// Fetches a slice of `depth` values of k, and moves the source past it. What lies beyond them stays as it is in `share`.
__device__ __forceinline__ void fetch(Share &share, Source &source, int depth, int n) {
    const bool is_whole = depth == ITER_K;
    const int a_count = is_whole ? 4 : depth - place_of_quad<A_ROW_QUADS>().column;
#pragma unroll
    for (int pass = 0; pass < A_PASSES; pass++) {
        if (a_count > 0) load_up_to<K_IS_ALIGNED>(share.a[pass], source.a[pass], a_count);
        source.a[pass] += depth;
    }
#pragma unroll
    for (int pass = 0; pass < B_PASSES; pass++) {
        const int row = place_of_quad<B_ROW_QUADS>().row + pass * B_PASS_ROWS;
        const float *quad = source.b + size_t(n) * (pass * B_PASS_ROWS);
        if (is_whole || row < depth) load_up_to<N_IS_ALIGNED>(share.b[pass], quad, source.b_columns);
    }
    source.b += size_t(n) * depth;
}

__device__ __forceinline__ Cursor cursor_at(int in_a, int in_b) {
    return {4 * in_a, 4 * (A_FLOATS + in_b)};
}

__device__ __forceinline__ void advance(Cursor &cursor, int bytes) {
    cursor.a += bytes;
    cursor.b += bytes;
}

__device__ __forceinline__ void stash(Cursor writer, const Share &share) {
    float *a = in_shared(writer.a);
    float *b = in_shared(writer.b);
#pragma unroll
    for (int pass = 0; pass < A_PASSES; pass++) {
#pragma unroll
        for (int i = 0; i < 4; i++) a[i * BLOCK_M + pass * A_PASS_ROWS] = share.a[pass][i];
    }
#pragma unroll
    for (int pass = 0; pass < B_PASSES; pass++) store_quad(b + pass * B_PASS_ROWS * BLOCK_N, share.b[pass]);
}

__device__ __forceinline__ void read_factors(Factors &factors, Cursor reader, int step) {
    const float *a = in_shared(reader.a) + a_offset(step);
    const float *b = in_shared(reader.b) + step * BLOCK_N;
#pragma unroll
    for (int i = 0; i < ITER_M; i += 4) load_quad(&factors.a[i], a + i * LANES_M);
#pragma unroll
    for (int j = 0; j < ITER_N; j += 4) load_quad(&factors.b[j], b + j * LANES_N);
}

// Every other row runs backwards, so that each multiply-add shares a factor with the one before it. The GPU then takes
// that factor from its operand cache, and spares the register file.
__device__ __forceinline__ void multiply(float (&sums)[ITER_M][ITER_N], const Factors &factors) {
#pragma unroll
    for (int i = 0; i < ITER_M; i++) {
#pragma unroll
        for (int along = 0; along < ITER_N; along++) {
            const int j = i % 2 ? ITER_N - 1 - along : along;
            sums[i][j] = fmaf(factors.a[i], factors.b[j], sums[i][j]);
        }
    }
}

__device__ __forceinline__ void store_sums(float *c, const float (&sums)[ITER_M][ITER_N], Place first, int m, int n) {
#pragma unroll
    for (int i = 0; i < ITER_M; i++) {
        const int row = first.row + i / 4 * 4 * LANES_M + i % 4;
        if (row >= m) return;
        float *c_row = c + size_t(row) * n + first.column;
#pragma unroll
        for (int j = 0; j < ITER_N; j += 4) {
            // A 128-bit store needs four neighbouring registers. Sums that lay in those would share register banks with
            // their factors, which stalls the main loop. Adding zero makes copies, so the sums may lie anywhere.
            float quad[4];
#pragma unroll
            for (int each = 0; each < 4; each++) quad[each] = sums[i][j + each] + 0.0f;
            const int count = n - first.column - j * LANES_N;
            if (count > 0) store_up_to<N_IS_ALIGNED>(c_row + j * LANES_N, quad, count);
        }
    }
}

#ifdef __HIP__  // There the second bound counts warps, not blocks.
#define GEMM_BOUNDS __launch_bounds__(THREADS)
#else
#define GEMM_BOUNDS __launch_bounds__(THREADS, RESIDENT_BLOCKS)
#endif

extern "C" __global__ void GEMM_BOUNDS
gemm(int m, int n, int k, const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ c) {
    const Place block = place_of_block(m, n);
    const Place thread = place_of_thread();
    const Place in_a = place_of_quad<A_ROW_QUADS>();
    const int first_depth = (k - 1) % ITER_K + 1;

    Source source = first_source(a, b, block, m, n, k);
    Cursor writer = cursor_at(a_offset(in_a.column) + in_a.row, 4 * threadIdx.x);
    Cursor reader = cursor_at(thread.row, thread.column);
    int to_other_buffer = BUFFER_BYTES;

    Share share = {};  // Zeros fill up a short slice.
    fetch(share, source, first_depth, n);
    stash(writer, share);
    if (k > ITER_K) fetch(share, source, ITER_K, n);
    __syncthreads();

    float sums[ITER_M][ITER_N] = {};
    Factors factors[2];  // One set is read while the other is multiplied.
    read_factors(factors[0], reader, 0);
#pragma unroll 1
    for (int slices = (k - 1) / ITER_K + 1; slices > 0; slices--) {
#pragma unroll
        for (int step = 0; step < ITER_K - 1; step++) {
            read_factors(factors[(step + 1) % 2], reader, step + 1);
            multiply(sums, factors[step % 2]);
        }
        // The buffers change places one step early, so that the last step hides the first read from the new one. After
        // the last slice, what is stashed and read here goes unused.
        advance(writer, to_other_buffer);
        advance(reader, to_other_buffer);
        to_other_buffer = -to_other_buffer;
        stash(writer, share);
        __syncthreads();
        // At the top of the loop, the compiler would move these loads down to their use, and expose their latency.
        if (slices > 2) fetch(share, source, ITER_K, n);
        read_factors(factors[0], reader, 0);
        multiply(sums, factors[1]);
    }
    store_sums(c, sums, {block.row + thread.row, block.column + thread.column}, m, n);
}
