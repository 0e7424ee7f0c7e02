// What the driver says about a GPU.
#include <cstdio>

#include "driver/card.h"
#include "driver/context.h"
#include "driver/settings.h"

using namespace standin;

namespace {

// Returns -1 for an attribute that the stand-in lacks.
int device_attribute(CUdevice_attribute attribute, int gpu) {
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return card::ARCHITECTURE / 10;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return card::ARCHITECTURE % 10;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return card::MULTIPROCESSORS;
        case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return WARP_SIZE;
        case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return card::CACHE_BYTES;
        case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return card::FULL_MHZ * 1000;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return card::MOST_THREADS;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: return card::LARGEST_BLOCK.x;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return card::LARGEST_BLOCK.y;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return card::LARGEST_BLOCK.z;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return card::LARGEST_GRID.x;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: return card::LARGEST_GRID.y;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return card::LARGEST_GRID.z;
        case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return card::REGISTER_BANKS * card::REGISTERS_PER_BANK;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return card::SHARED_WITHOUT_ASKING;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return card::MOST_SHARED;
        case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: return 0;
        case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return card::FIRST_PCI_BUS + gpu;
        case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID: return 0;
        case CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT: return 0;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: return CU_COMPUTEMODE_DEFAULT;
        default: return -1;
    }
}

}  // namespace

CUresult cuDeviceGet(CUdevice *device, int number) {
    if (CUresult error = begin_call_on_device(__func__, number)) return error;
    *device = number;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    if (CUresult error = begin_call_on_device(__func__, device)) return error;
    std::snprintf(name, size, "%s", card::NAME);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    if (CUresult error = begin_call_on_device(__func__, device)) return error;
    *uuid = {};
    uuid->bytes[sizeof uuid->bytes - 1] = gpu_of(device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice device) {
    if (CUresult error = begin_call_on_device(__func__, device)) return error;
    std::snprintf(text, size, "0000:%02X:00.0", card::FIRST_PCI_BUS + gpu_of(device));
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    if (CUresult error = begin_call_on_device(__func__, device)) return error;
    *bytes = settings::memory_bytes();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    if (CUresult error = begin_call_on_device(__func__, device)) return error;
    int answer = device_attribute(attribute, gpu_of(device));
    if (answer < 0) return CUDA_ERROR_INVALID_VALUE;
    *value = answer;
    return CUDA_SUCCESS;
}
