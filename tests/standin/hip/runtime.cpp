// A stand-in for libamdhip64.so: HIP's calls, passed on to the CUDA stand-in.
//
// It says that it is a gfx90a, but its waves are 32 wide. STANDIN_HIP_ARCH names another architecture.
// A kernel's fault comes back as an error. With STANDIN_HIP_ABORTS it ends the process, as ROCm may.
#include <cuda.h>
#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstdlib>

namespace {

constexpr int SHARED_BYTES = 64 << 10;

struct Error {
    CUresult in_cuda;
    hipError_t in_hip;
    const char *name;
};

#define SAME(cuda, hip) {cuda, hip, #hip}
constexpr Error ERRORS[] = {
    SAME(CUDA_SUCCESS, hipSuccess),
    SAME(CUDA_ERROR_INVALID_VALUE, hipErrorInvalidValue),
    SAME(CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory),
    SAME(CUDA_ERROR_NOT_INITIALIZED, hipErrorNotInitialized),
    SAME(CUDA_ERROR_NO_DEVICE, hipErrorNoDevice),
    SAME(CUDA_ERROR_INVALID_DEVICE, hipErrorInvalidDevice),
    SAME(CUDA_ERROR_INVALID_IMAGE, hipErrorInvalidImage),
    SAME(CUDA_ERROR_INVALID_CONTEXT, hipErrorInvalidContext),
    SAME(CUDA_ERROR_INVALID_HANDLE, hipErrorInvalidHandle),
    SAME(CUDA_ERROR_NOT_FOUND, hipErrorNotFound),
    SAME(CUDA_ERROR_NOT_READY, hipErrorNotReady),
    SAME(CUDA_ERROR_ILLEGAL_ADDRESS, hipErrorIllegalAddress),
    SAME(CUDA_ERROR_MISALIGNED_ADDRESS, hipErrorIllegalAddress),
    SAME(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, hipErrorLaunchOutOfResources),
    SAME(CUDA_ERROR_LAUNCH_FAILED, hipErrorLaunchFailure),
    SAME(CUDA_ERROR_NOT_SUPPORTED, hipErrorNotSupported),
};

hipError_t as_hip(CUresult result) {
    if (result == CUDA_ERROR_ILLEGAL_ADDRESS && getenv("STANDIN_HIP_ABORTS")) {
        fputs("Memory access fault by GPU\n", stderr);
        abort();
    }
    for (const Error &error : ERRORS) {
        if (error.in_cuda == result) return error.in_hip;
    }
    return hipErrorUnknown;
}

}  // namespace

#define TRY(call) \
    if (CUresult result = (call)) return as_hip(result)

extern "C" {

const char *hipGetErrorName(hipError_t code) {
    for (const Error &error : ERRORS) {
        if (error.in_hip == code) return error.name;
    }
    return "hipErrorUnknown";
}

// Devices

hipError_t hipInit(unsigned flags) {
    if (const char *visible = getenv("HIP_VISIBLE_DEVICES")) setenv("CUDA_VISIBLE_DEVICES", visible, true);
    return as_hip(cuInit(flags));
}

hipError_t hipRuntimeGetVersion(int *version) {
    *version = 60'000'000;
    return hipSuccess;
}

hipError_t hipGetDeviceCount(int *count) { return as_hip(cuDeviceGetCount(count)); }

hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600 *properties, int device) {
    static_assert(sizeof *properties == 1472, "the size that the back end makes room for");
    *properties = {};
    const char *arch = getenv("STANDIN_HIP_ARCH");
    snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "%s", arch ? arch : "gfx90a:sramecc+:xnack-");
    return as_hip(cuDeviceGetName(properties->name, sizeof properties->name, device));
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
    auto ask = [&](CUdevice_attribute in_cuda) { return as_hip(cuDeviceGetAttribute(value, in_cuda, device)); };
    switch (attribute) {
        case hipDeviceAttributeL2CacheSize: return ask(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
        case hipDeviceAttributeMaxThreadsPerBlock: return ask(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
        case hipDeviceAttributeMultiprocessorCount: return ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        case hipDeviceAttributeWarpSize: return ask(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
        case hipDeviceAttributeMaxSharedMemoryPerBlock:
            *value = SHARED_BYTES;
            return hipSuccess;
        default: return hipErrorInvalidValue;
    }
}

hipError_t hipDeviceGetPCIBusId(char *address, int size, int device) {
    int domain, bus, slot;
    TRY(cuDeviceGetAttribute(&domain, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, device));
    TRY(cuDeviceGetAttribute(&bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device));
    TRY(cuDeviceGetAttribute(&slot, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, device));
    snprintf(address, size, "%04x:%02x:%02x.0", domain, bus, slot);
    return hipSuccess;
}

hipError_t hipSetDevice(int device) {
    CUcontext context;
    TRY(cuDevicePrimaryCtxRetain(&context, device));
    return as_hip(cuCtxSetCurrent(context));
}

// Memory

hipError_t hipMalloc(void **address, size_t size) { return as_hip(cuMemAlloc((CUdeviceptr *)address, size)); }

hipError_t hipFree(void *address) { return as_hip(cuMemFree((CUdeviceptr)address)); }

hipError_t hipHostMalloc(void **address, size_t size, unsigned flags) {
    if (flags != hipHostMallocMapped) return hipErrorNotSupported;
    return as_hip(cuMemHostAlloc(address, size, CU_MEMHOSTALLOC_DEVICEMAP));
}

hipError_t hipHostFree(void *address) { return as_hip(cuMemFreeHost(address)); }

hipError_t hipHostGetDevicePointer(void **on_device, void *on_host, unsigned flags) {
    return as_hip(cuMemHostGetDevicePointer((CUdeviceptr *)on_device, on_host, flags));
}

#if HIP_VERSION_MAJOR >= 7
using HostSource = const void *;
#else
using HostSource = void *;
#endif

hipError_t hipMemcpyHtoD(hipDeviceptr_t to, HostSource from, size_t size) {
    return as_hip(cuMemcpyHtoD((CUdeviceptr)to, from, size));
}

hipError_t hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t size) {
    return as_hip(cuMemcpyDtoH(to, (CUdeviceptr)from, size));
}

hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t to, hipDeviceptr_t from, size_t size, hipStream_t stream) {
    return as_hip(cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, size, (CUstream)stream));
}

hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t size, hipStream_t stream) {
    return as_hip(cuMemsetD8Async((CUdeviceptr)to, value, size, (CUstream)stream));
}

// Streams and events

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    return as_hip(cuStreamCreate((CUstream *)stream, flags));
}

hipError_t hipStreamSynchronize(hipStream_t stream) { return as_hip(cuStreamSynchronize((CUstream)stream)); }

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    return as_hip(cuEventCreate((CUevent *)event, flags));
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    return as_hip(cuEventRecord((CUevent)event, (CUstream)stream));
}

hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t end) {
    return as_hip(cuEventElapsedTime(ms, (CUevent)start, (CUevent)end));
}

// Modules and launches

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    return as_hip(cuModuleLoadData((CUmodule *)module, image));
}

hipError_t hipModuleUnload(hipModule_t module) { return as_hip(cuModuleUnload((CUmodule)module)); }

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    return as_hip(cuModuleGetFunction((CUfunction *)function, (CUmodule)module, name));
}

hipError_t hipModuleGetGlobal(hipDeviceptr_t *address, size_t *size, hipModule_t module, const char *name) {
    return as_hip(cuModuleGetGlobal((CUdeviceptr *)address, size, (CUmodule)module, name));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                 hipStream_t stream, void **arguments, void **extra) {
    if (shared_bytes > SHARED_BYTES) return hipErrorInvalidValue;
    // CUDA must be asked for what HIP simply gives.
    TRY(cuFuncSetAttribute((CUfunction)function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes));
    return as_hip(cuLaunchKernel((CUfunction)function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                                 (CUstream)stream, arguments, extra));
}

}  // extern "C"
