// Running a kernel.
#pragma once
#include "ptx/kernel.h"

namespace standin {

struct Size {
    u32 x;
    u32 y;
    u32 z;

    u64 count() const { return u64(x) * y * z; }
};

struct Launch {
    const Kernel *kernel;
    Size grid;
    Size block;
    size_t dynamic_shared_bytes;
    std::vector<char> parameters;
};

// Thrown when a kernel must be stopped.
enum class Fault { illegal_address, misaligned_address, trap, failed_assertion };

// One for each instruction of each thread, and for each byte that is copied or filled. So times repeat exactly.
inline u64 ticks = 0;
// These take one tick as any instruction does, but far more energy. So a faster kernel can be a hungrier one.
inline u64 square_roots = 0;
void run_grid(Launch &launch);

// Says whether the kernel, if it ran now, would spin on the host's memory. It changes nothing.
bool waits_for_host(Launch &launch);

}  // namespace standin
