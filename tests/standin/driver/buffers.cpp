// Allocating, copying and filling memory.
#include <algorithm>
#include <cstring>

#include "device/memory.h"
#include "driver/context.h"
#include "driver/queue.h"
#include "driver/settings.h"

using namespace standin;
using memory::Allocation;
using memory::Use;

namespace {

size_t free_bytes() { return settings::memory_bytes() - std::min(memory::used_on_device(), settings::memory_bytes()); }

// Returns null unless an allocation starts exactly there.
const Allocation *allocation_from(u64 address) {
    const Allocation *allocation = memory::allocation_at(address, 1);
    return allocation && allocation->address == address ? allocation : nullptr;
}

// Queued work may still use the memory.
CUresult release_when_idle(u64 address) {
    if (CUresult error = queue::finish()) return error;
    memory::release(address);
    return CUDA_SUCCESS;
}

}  // namespace

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    *available = free_bytes();
    *total = settings::memory_bytes();
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    if (size > free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = memory::allocate(size, Use::buffer);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    const Allocation *allocation = allocation_from(address);
    if (!allocation || allocation->use != Use::buffer) return CUDA_ERROR_INVALID_VALUE;
    return release_when_idle(address);
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    Use use = flags & CU_MEMHOSTALLOC_DEVICEMAP ? Use::mapped : Use::pinned;
    *pointer = reinterpret_cast<void *>(memory::allocate(size, use));
    return *pointer ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFreeHost(void *pointer) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    const Allocation *allocation = allocation_from(u64(pointer));
    if (!allocation || !allocation->is_on_host()) return CUDA_ERROR_INVALID_VALUE;
    return release_when_idle(u64(pointer));
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *pointer, unsigned flags) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    const Allocation *allocation = memory::allocation_at(u64(pointer), 1);
    if (flags || !allocation || allocation->use != Use::mapped) return CUDA_ERROR_INVALID_VALUE;
    *address = u64(pointer);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    char *target = memory::bytes_at(to, size);
    if (!target) return CUDA_ERROR_INVALID_VALUE;
    if (CUresult error = queue::finish()) return error;
    std::memcpy(target, from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    const char *source = memory::bytes_at(from, size);
    if (!source) return CUDA_ERROR_INVALID_VALUE;
    if (CUresult error = queue::finish()) return error;
    std::memcpy(to, source, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!queue::is_stream(stream)) return CUDA_ERROR_INVALID_HANDLE;
    char *target = memory::bytes_at(to, size);
    const char *source = memory::bytes_at(from, size);
    if (!target || !source) return CUDA_ERROR_INVALID_VALUE;
    queue::add([target, source, size] {
        std::memmove(target, source, size);
        ticks += size;
    });
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!queue::is_stream(stream)) return CUDA_ERROR_INVALID_HANDLE;
    char *target = memory::bytes_at(to, size);
    if (!target) return CUDA_ERROR_INVALID_VALUE;
    queue::add([target, byte, size] {
        std::memset(target, byte, size);
        ticks += size;
    });
    return CUDA_SUCCESS;
}
