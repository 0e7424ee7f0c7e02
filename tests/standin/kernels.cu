// Kernels that cover the stand-in's instructions. Each writes a row of results for each line, with a column for each
// thread, and test_standin.py has the same rows in NumPy.
#include <cuda_fp16.h>

template <class T>
struct Rows {
    T *next;
    __device__ void add(T value) {
        next[threadIdx.x] = value;
        next += blockDim.x;
    }
};

extern "C" __global__ void integers(const unsigned *x, const unsigned *y, unsigned *out) {
    Rows<unsigned> rows{out};
    unsigned a = x[threadIdx.x], b = y[threadIdx.x], r, s;
    rows.add(a / (b >> 20));
    rows.add(int(a) % int(b >> 20));
    rows.add(__mulhi(a, b));
    rows.add(__umul24(a, b));
    rows.add(__usad(a, b, 7));
    rows.add(min(int(a), int(b)));
    rows.add(int(a) >> (b & 31));
    rows.add(__popc(a));
    rows.add(__clz(a >> (b & 31)));
    rows.add(__brev(a));
    rows.add(__fns(a, 0, 2));
    rows.add(__byte_perm(a, b, 0x7531));
    rows.add(__funnelshift_l(a, b, 5));
    rows.add(__dp4a(a, b, 1u));
    asm("bfind.u32 %0, %1;" : "=r"(r) : "r"(a >> (b & 31)));
    rows.add(r);
    asm("lop3.b32 %0, %1, %2, 255, 0x6A;" : "=r"(r) : "r"(a), "r"(b));
    rows.add(r);
    asm("bfe.s32 %0, %1, 4, 6;" : "=r"(r) : "r"(a));
    rows.add(r);
    asm("bfi.b32 %0, %1, %2, 8, 4;" : "=r"(r) : "r"(a), "r"(b));
    rows.add(r);
    asm("add.cc.u32 %0, %2, %3; addc.u32 %1, 0, 0;" : "=r"(s), "=r"(r) : "r"(a), "r"(b));
    rows.add(r);
    asm("{ .reg .pred odd, p, q; setp.ne.u32 odd, %3, 0; setp.lo.and.u32 p|q, %1, %2, !odd; selp.u32 %0, 1, 0, q; }"
        : "=r"(r)
        : "r"(a), "r"(b), "r"(a & 1));
    rows.add(r);
    asm("set.lt.u32.s32 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
    rows.add(r);
    asm("slct.u32.s32 %0, 1, 2, %1;" : "=r"(r) : "r"(a));
    rows.add(r);
    asm("cvt.sat.u8.s32 %0, %1;" : "=r"(r) : "r"(int(a) >> 22));
    rows.add(r);
}

extern "C" __global__ void floats(const float *x, const float *y, float *out) {
    Rows<float> rows{out};
    float a = x[threadIdx.x], b = y[threadIdx.x];
    rows.add(expf(a));
    rows.add(logf(fabsf(a)));
    rows.add(sinf(a * 1048576));  // So large an angle takes the long way, with local memory and wide integers.
    rows.add(rsqrtf(fabsf(a)));
    rows.add(exp(double(a)) / b);
    // From here on they are exact.
    rows.add(copysignf(fmaxf(a, b), b));
    rows.add(__saturatef(a));
    rows.add(__fmul_ru(a, b));
    rows.add(__float2int_rd(a));
    rows.add(__float2uint_rn(a * 8));
    __half2 pair = __floats2half2_rn(a, b);
    __half2 swapped = __lowhigh2highlow(pair);
    rows.add(__low2float(__hmul2(pair, swapped)));
    rows.add(__high2float(__hsub2(pair, swapped)));
    rows.add(__low2float(__hlt2(pair, swapped)));
    rows.add(__half2float(__float2half(a / 65536)));
    float r;
    asm("{ .reg .b16 h; cvt.rz.bf16.f32 h, %1; cvt.f32.bf16 %0, h; }" : "=f"(r) : "f"(a));
    rows.add(r);
    asm("{ .reg .pred p; testp.notanumber.f32 p, %1; selp.f32 %0, 1.0, 0.0, p; }" : "=f"(r) : "f"(sqrtf(a)));
    rows.add(r);
}

extern "C" __global__ void warps(const unsigned *x, unsigned *out) {
    Rows<unsigned> rows{out};
    const unsigned ALL = ~0u;
    unsigned a = x[threadIdx.x], r;
    rows.add(__shfl_xor_sync(ALL, a, 5));
    rows.add(__shfl_up_sync(ALL, a, 1, 8));
    rows.add(__ballot_sync(ALL, a & 1));
    rows.add(__any_sync(ALL, threadIdx.x == 40) + 2 * __all_sync(ALL, threadIdx.x != 40));
    rows.add(__match_any_sync(ALL, a & 3));
    rows.add(__reduce_max_sync(ALL, a));
    // The odd lanes come later to the second shuffle, where the even ones must wait for them.
    r = a;
    if (threadIdx.x & 1) r = __shfl_sync(0xAAAAAAAA, a, 3);
    rows.add(__shfl_xor_sync(ALL, r, 1));
    rows.add(a & 1 ? __activemask() : 0);
    rows.add(__syncthreads_count(a & 1));
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(r));
    rows.add(r);

    __shared__ volatile unsigned sums[96];
    sums[threadIdx.x] = a;
    __syncthreads();
    for (int step = 16; step; step /= 2) sums[threadIdx.x] += threadIdx.x % 32 < step ? sums[threadIdx.x + step] : 0;
    rows.add(sums[threadIdx.x / 32 * 32]);
}

extern "C" __global__ void atomics(const unsigned *x, unsigned *counts, float *total) {
    __shared__ __align__(16) unsigned copy[64];
    unsigned to = __cvta_generic_to_shared(copy + threadIdx.x);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.wait_all;" ::"r"(to), "l"(x + threadIdx.x)
                 : "memory");
    unsigned a = copy[threadIdx.x];
    atomicAdd(counts, a);
    atomicMin(reinterpret_cast<int *>(counts + 1), int(a));
    atomicOr(counts + 2, a & 0x0F0F);
    atomicXor(counts + 3, __ldcg(x + threadIdx.x));
    atomicInc(counts + 4, 9);
    atomicDec(counts + 5, 9);
    atomicCAS(counts + 6, 0, 5);
    atomicExch(counts + 7, 6);
    atomicAdd(total, float(a & 255));
}

struct Pair {
    int low;
    double high;
};
__device__ int WEIGHTS[3] = {5, -6, 7};
__shared__ int offset;

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

__device__ __noinline__ Pair changed(Pair pair, int *seen) {
    *seen = pair.low + offset;
    return {WEIGHTS[pair.low % 3], pair.high * 2};
}

extern "C" __global__ void calls(int *out) {
    Rows<int> rows{out};
    int n = threadIdx.x, seen, chosen;
    if (n == 0) offset = 100;
    __syncthreads();
    long long began = clock64();
    rows.add(fibonacci(n));
    Pair pair = changed({n, n + 0.5}, &seen);
    rows.add(pair.low);
    rows.add(pair.high);
    rows.add(seen);
    asm("{ table: .branchtargets even, odd; brx.idx %1, table; even: mov.u32 %0, 10; bra end; odd: mov.u32 %0, 20; "
        "end: }"
        : "=r"(chosen)
        : "r"(n & 1));
    rows.add(chosen);
    rows.add(clock64() > began);
}

template <bool WITH_BARRIER>
__device__ void reverse(int *x) {
    extern __shared__ int tile[];
    tile[threadIdx.x] = x[threadIdx.x];
    if (WITH_BARRIER) __syncthreads();
    x[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void reverse_with_barrier(int *x) { reverse<true>(x); }
extern "C" __global__ void reverse_without_barrier(int *x) { reverse<false>(x); }

extern "C" __global__ void prints(int *x) { printf("%d\n", *x); }
extern "C" __global__ void transposes(int *x) { asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(*x)); }
