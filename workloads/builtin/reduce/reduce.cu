// The blocks stride over the input together. In each step a thread has TILE loads of 16 bytes in flight, and takes them
// into ACCUMULATORS independent partial results. Shuffles merge those within a warp, and shared memory within a block.
// A block writes its answers as elements, and FINISH says who reduces those:
//
//   SECOND_LAUNCH: the same kernel again, with one block
//   LAST_BLOCK: whichever block ends last
//   ATOMIC_ADD: nobody, since each block adds its sum to a result that `clear` has set to zero
//
// The arrays must be aligned to 16 bytes, as cudaMalloc's are.

#define SECOND_LAUNCH 1
#define LAST_BLOCK 2
#define ATOMIC_ADD 3

#ifdef __HIP__  // The header's functions have no `__device__`, which only NVRTC takes for granted.
#pragma clang force_cuda_host_device begin
#endif
#include "common.h"
#ifdef __HIP__
#pragma clang force_cuda_host_device end
#endif

template <class Number>
__device__ __forceinline__ Number from_other_lane(Number value, int distance) {
#ifdef __HIP__
    return __shfl_xor(value, distance);
#else
    return __shfl_xor_sync(0xffffffffu, value, distance);
#endif
}

#if WANT_SUM
typedef float Element;
typedef float Partial;
constexpr int ANSWERS = 1;

__device__ __forceinline__ Partial neutral(const Element *) { return 0; }
__device__ __forceinline__ Partial partial_of(Element value) { return value; }
__device__ __forceinline__ Partial merged(Partial a, Partial b) { return a + b; }
__device__ __forceinline__ Partial shuffled(Partial seen, int distance) { return from_other_lane(seen, distance); }
__device__ __forceinline__ void write_answers(Element *answers, Partial seen) { answers[0] = seen; }
#else
typedef bits Element;
typedef extremes Partial;
constexpr int ANSWERS = WANT_MIN + WANT_MAX;

// Seeing an element twice changes no extreme.
__device__ __forceinline__ Partial neutral(const Element *x) { return extremes_of(x[0]); }
__device__ __forceinline__ Partial partial_of(Element value) { return extremes_of(value); }

__device__ __forceinline__ Partial shuffled(Partial seen, int distance) {
    Partial other;
    other.low = from_other_lane<unsigned>(seen.low, distance);
    other.high = from_other_lane<unsigned>(seen.high, distance);
    other.peak = from_other_lane<int>(seen.peak, distance);
    return other;
}

__device__ __forceinline__ void write_answers(Element *answers, Partial seen) {
    if (WANT_MIN) answers[0] = minimum_of(seen);
    if (WANT_MAX) answers[ANSWERS - 1] = maximum_of(seen);
}
#endif

constexpr int VECTOR_ELEMENTS = 16 / BYTES;
constexpr int STEP_VECTORS = TILE * GROUP_SIZE;
constexpr int WARPS = GROUP_SIZE / WARP_LANES;

__device__ __forceinline__ Partial partial_of_word(unsigned word) {
#if WANT_SUM
    return __uint_as_float(word);
#else
    Partial seen = partial_of(Element(word));
#pragma unroll
    for (int shift = 8 * BYTES; shift < 32; shift += 8 * BYTES) seen = merged(seen, partial_of(Element(word >> shift)));
    return seen;
#endif
}

__device__ __forceinline__ Partial partial_of_vector(uint4 vector) {
    const Partial front = merged(partial_of_word(vector.x), partial_of_word(vector.y));
    const Partial back = merged(partial_of_word(vector.z), partial_of_word(vector.w));
    return merged(front, back);
}

// A thread's part of the steps that are whole. They need no test for the end, so all their loads can start at once.
__device__ __forceinline__ Partial scan_steps(const uint4 *vectors, size_t steps, Partial nothing) {
    Partial partials[ACCUMULATORS];
#pragma unroll
    for (int i = 0; i < ACCUMULATORS; i++) partials[i] = nothing;
#pragma unroll 1
    for (size_t step = blockIdx.x; step < steps; step += gridDim.x) {
        const uint4 *first = vectors + step * STEP_VECTORS + threadIdx.x;
        uint4 loaded[TILE];
#pragma unroll
        for (int i = 0; i < TILE; i++) loaded[i] = first[i * GROUP_SIZE];
#pragma unroll
        for (int i = 0; i < TILE; i++) {
            partials[i % ACCUMULATORS] = merged(partials[i % ACCUMULATORS], partial_of_vector(loaded[i]));
        }
    }
#pragma unroll
    for (int i = 1; i < ACCUMULATORS; i++) partials[0] = merged(partials[0], partials[i]);
    return partials[0];
}

// A thread's part of the input: whole steps, then the vectors that are left, then the elements that are left.
__device__ __forceinline__ Partial scan(const Element *x, size_t n, Partial nothing) {
    const uint4 *vectors = reinterpret_cast<const uint4 *>(x);
    const size_t vector_count = n / VECTOR_ELEMENTS;
    const size_t steps = vector_count / STEP_VECTORS;
    const size_t thread = size_t(blockIdx.x) * GROUP_SIZE + threadIdx.x;
    Partial seen = scan_steps(vectors, steps, nothing);
#pragma unroll 1
    for (size_t i = steps * STEP_VECTORS + thread; i < vector_count; i += size_t(gridDim.x) * GROUP_SIZE) {
        seen = merged(seen, partial_of_vector(vectors[i]));
    }
    const size_t last = vector_count * VECTOR_ELEMENTS + thread;
    if (last < n) seen = merged(seen, partial_of(x[last]));
    return seen;
}

// Merges each run of COUNT lanes.
template <int COUNT>
__device__ __forceinline__ Partial across_lanes(Partial seen) {
#pragma unroll
    for (int distance = COUNT / 2; distance > 0; distance /= 2) seen = merged(seen, shuffled(seen, distance));
    return seen;
}

// Thread 0 gets the block's result. Between two calls there must be a barrier.
__device__ __forceinline__ Partial across_block(Partial seen) {
    __shared__ Partial of_warp[WARPS];
    seen = across_lanes<WARP_LANES>(seen);
    if (threadIdx.x % WARP_LANES == 0) of_warp[threadIdx.x / WARP_LANES] = seen;
    __syncthreads();
    if (threadIdx.x < WARP_LANES) seen = across_lanes<WARPS>(of_warp[threadIdx.x % WARPS]);
    return seen;
}

// Asking for 1,024 resident threads gives each 64 registers. Left to itself the compiler aims at 32, and to get there it
// waits for some of a step's loads before it starts the others.
#ifdef __HIP__  // There the second bound counts warps, not blocks.
#define REDUCE_BOUNDS __launch_bounds__(GROUP_SIZE)
#else
#define REDUCE_BOUNDS __launch_bounds__(GROUP_SIZE, 1024 / GROUP_SIZE)
#endif

// The pointers have no type, since the extremes take floats as their bits.
extern "C" __global__ void REDUCE_BOUNDS
reduce(size_t n, const void *__restrict__ input, void *__restrict__ output) {
    const Element *x = static_cast<const Element *>(input);
    Element *answers = static_cast<Element *>(output);
    const Partial seen = across_block(scan(x, n, neutral(x)));
    if (threadIdx.x == 0) write_answers(answers + blockIdx.x * ANSWERS, seen);
}

#if FINISH == LAST_BLOCK
// `ended` counts the blocks. It must be zero before the first launch, and every launch leaves it so.
extern "C" __global__ void REDUCE_BOUNDS
reduce_in_last_block(size_t n, const void *__restrict__ input, void *result, Element *partials, unsigned *ended) {
    __shared__ bool is_last;
    const Element *x = static_cast<const Element *>(input);
    const Partial nothing = neutral(x);
    Partial seen = across_block(scan(x, n, nothing));
    if (threadIdx.x == 0) {
        write_answers(partials + blockIdx.x * ANSWERS, seen);
        __threadfence();  // Whoever sees the count must see the answers.
        is_last = atomicAdd(ended, 1u) == gridDim.x - 1;
        __threadfence();  // The last block must not read the answers before the count.
    }
    __syncthreads();
    if (!is_last) return;

    // Other multiprocessors wrote these, so they must not come from this one's cache.
    const volatile Element *written = partials;
    seen = nothing;
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < gridDim.x * ANSWERS; i += GROUP_SIZE) seen = merged(seen, partial_of(written[i]));
    seen = across_block(seen);
    if (threadIdx.x == 0) {
        write_answers(static_cast<Element *>(result), seen);
        *ended = 0;
    }
}
#endif

#if FINISH == ATOMIC_ADD
extern "C" __global__ void clear(float *result) { *result = 0; }

extern "C" __global__ void REDUCE_BOUNDS
reduce_atomically(size_t n, const float *__restrict__ x, float *result) {
    const float sum = across_block(scan(x, n, neutral(x)));
    if (threadIdx.x == 0) atomicAdd(result, sum);
}
#endif
