// Starting the driver, and choosing a GPU. The real cuda.h checks the signature of every call.
#include "driver/context.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "driver/card.h"
#include "driver/queue.h"
#include "driver/settings.h"

using namespace standin;

// Each GPU has only its primary context.
struct CUctx_st {
    CUdevice device;
    int retained;
};

namespace {

pid_t starter = 0;  // The process that called cuInit. One that is forked from it can never use the driver.
std::vector<int> visible_gpus;
std::map<CUdevice, CUctx_st> contexts;
thread_local CUcontext current_context = nullptr;

int gpu_named(const std::string &name) {
    for (int gpu = 0; gpu < settings::gpu_count(); gpu++) {
        if (name == std::to_string(gpu) || name == card::uuid_of(gpu)) return gpu;
    }
    return -1;
}

// The list ends at the first name that is no GPU's.
std::vector<int> find_visible_gpus() {
    std::vector<int> gpus;
    const char *setting = std::getenv("CUDA_VISIBLE_DEVICES");
    if (!setting) {
        for (int gpu = 0; gpu < settings::gpu_count(); gpu++) gpus.push_back(gpu);
        return gpus;
    }
    std::string names = std::string(setting) + ",";
    while (!names.empty()) {
        size_t comma = names.find(',');
        int gpu = gpu_named(names.substr(0, comma));
        if (gpu < 0) break;
        gpus.push_back(gpu);
        names.erase(0, comma + 1);
    }
    return gpus;
}

std::string listed(const std::vector<int> &gpus) {
    std::string text;
    for (int gpu : gpus) text += "," + std::to_string(gpu);
    return text.empty() ? "-" : text.substr(1);
}

}  // namespace

CUresult standin::begin_call(const char *name) {
    settings::trace(name);
    return starter == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult standin::begin_call_on_device(const char *name, CUdevice device) {
    if (CUresult error = begin_call(name)) return error;
    return device >= 0 && device < int(visible_gpus.size()) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult standin::begin_call_in_context(const char *name) {
    if (CUresult error = begin_call(name)) return error;
    if (!current_context) return CUDA_ERROR_INVALID_CONTEXT;
    if (!current_context->retained) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return queue::sticky_error();
}

int standin::gpu_of(CUdevice device) { return visible_gpus[device]; }

int standin::current_gpu() { return gpu_of(current_context->device); }

bool standin::has_context() { return !contexts.empty(); }

CUresult cuInit(unsigned flags) {
    settings::trace(__func__);
    if (!starter) visible_gpus = find_visible_gpus();
    settings::log_event("init", listed(visible_gpus) + " -");
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    if (visible_gpus.empty()) return CUDA_ERROR_NO_DEVICE;
    if (!starter) starter = getpid();
    return starter == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

// NVRTC crashes if a driver lacks this.
CUresult cuGetExportTable(const void **, const CUuuid *) {
    settings::trace(__func__);
    return CUDA_ERROR_NOT_SUPPORTED;
}

// The bindings ask for plain names. cuda.h has given many of the functions here a name that ends in `_v2`.
CUresult cuGetProcAddress(const char *name, void **function, int, cuuint64_t, CUdriverProcAddressQueryResult *status) {
    static void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    *function = dlsym(library, (std::string(name) + "_v2").c_str());
    if (!*function) *function = dlsym(library, name);
    if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    if (CUresult error = begin_call(__func__)) return error;
    *count = visible_gpus.size();
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    if (CUresult error = begin_call_on_device(__func__, device)) return error;
    *context = &contexts[device];
    (*context)->device = device;
    (*context)->retained++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    if (CUresult error = begin_call_on_device(__func__, device)) return error;
    if (!contexts[device].retained) return CUDA_ERROR_INVALID_CONTEXT;
    contexts[device].retained--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    if (CUresult error = begin_call(__func__)) return error;
    bool is_known = context == nullptr;
    for (auto &[device, each] : contexts) is_known |= context == &each;
    if (!is_known) return CUDA_ERROR_INVALID_CONTEXT;
    current_context = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    if (CUresult error = begin_call(__func__)) return error;
    *context = current_context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    *device = current_context->device;
    return CUDA_SUCCESS;
}
