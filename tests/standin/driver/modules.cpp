// Loading kernels, and launching them or refusing to.
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "device/memory.h"
#include "driver/card.h"
#include "driver/context.h"
#include "driver/cubin.h"
#include "driver/queue.h"
#include "driver/settings.h"
#include "ptx/parser.h"

using namespace standin;

namespace {

struct LoadedKernel {
    Kernel code;
    int registers;
    int most_dynamic_shared;
};

struct LoadedModule {
    Module code;
    std::map<std::string, CUfunction> kernels;
};

std::map<CUmodule, LoadedModule> modules;
std::map<CUfunction, LoadedKernel> kernels;

CUresult cannot_run(const std::string &what) {
    std::fprintf(stderr, "standin: cannot run %s\n", what.c_str());
    return CUDA_ERROR_NOT_SUPPORTED;
}

void add_kernels(LoadedModule &module, const Cubin &cubin) {
    for (const auto &[name, function] : module.code.functions) {
        if (!function.is_kernel) continue;
        CUfunction handle = new_handle<CUfunction>();
        module.kernels[name] = handle;
        LoadedKernel &kernel = kernels[handle];
        kernel.code = link_kernel(function, module.code);
        kernel.registers = cubin.registers_of(name);
        kernel.most_dynamic_shared = card::SHARED_WITHOUT_ASKING - kernel.code.static_shared_bytes;
    }
}

void forget_module(CUmodule handle) {
    for (const auto &[name, kernel] : modules[handle].kernels) kernels.erase(kernel);
    for (const auto &[name, place] : modules[handle].code.variables) memory::release(place.offset);
    modules.erase(handle);
}

// A warp gets its registers in whole units, all from one bank.
u64 threads_that_registers_allow(const LoadedKernel &kernel) {
    size_t per_warp = round_up(std::max(kernel.registers, 1) * WARP_SIZE, card::REGISTER_UNIT);
    return card::REGISTERS_PER_BANK / per_warp * card::REGISTER_BANKS * WARP_SIZE;
}

u64 threads_that_bounds_allow(const LoadedKernel &kernel) {
    u64 bound = kernel.code.function->launch_bound;
    return bound ? std::min<u64>(bound, card::MOST_THREADS) : card::MOST_THREADS;
}

bool fits(Size size, Size largest) {
    return size.x && size.y && size.z && size.x <= largest.x && size.y <= largest.y && size.z <= largest.z;
}

CUresult check_launch(const Launch &launch, const LoadedKernel &kernel) {
    if (!fits(launch.grid, card::LARGEST_GRID)) return CUDA_ERROR_INVALID_VALUE;
    if (!fits(launch.block, card::LARGEST_BLOCK)) return CUDA_ERROR_INVALID_VALUE;
    if (launch.block.count() > threads_that_bounds_allow(kernel)) return CUDA_ERROR_INVALID_VALUE;
    if (launch.dynamic_shared_bytes > size_t(kernel.most_dynamic_shared)) return CUDA_ERROR_INVALID_VALUE;
    if (launch.block.count() > threads_that_registers_allow(kernel)) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    return CUDA_SUCCESS;
}

// Returns -1 for an attribute that the stand-in lacks.
int kernel_attribute(CUfunction_attribute attribute, const LoadedKernel &kernel) {
    switch (attribute) {
        case CU_FUNC_ATTRIBUTE_NUM_REGS: return kernel.registers;
        case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return kernel.code.static_shared_bytes;
        case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return kernel.code.function->frame_bytes;
        case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return kernel.most_dynamic_shared;
        case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
            return std::min(threads_that_bounds_allow(kernel), threads_that_registers_allow(kernel));
        default: return -1;
    }
}

}  // namespace

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!image) return CUDA_ERROR_INVALID_VALUE;
    Cubin cubin(image);
    if (!cubin.is_elf()) return CUDA_ERROR_INVALID_IMAGE;
    if (cubin.architecture() != card::ARCHITECTURE) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    if (cubin.ptx().empty()) return cannot_run("what was built without -lineinfo");

    CUmodule handle = new_handle<CUmodule>();
    try {
        parse_module(cubin.ptx(), modules[handle].code);
    } catch (const Unsupported &unsupported) {
        forget_module(handle);
        return cannot_run(unsupported.what);
    }
    add_kernels(modules[handle], cubin);
    *module = handle;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!modules.contains(module)) return CUDA_ERROR_INVALID_HANDLE;
    if (CUresult error = queue::finish()) return error;
    forget_module(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!modules.contains(module)) return CUDA_ERROR_INVALID_HANDLE;
    if (!modules[module].code.variables.contains(name)) return CUDA_ERROR_NOT_FOUND;
    Place place = modules[module].code.variables[name];
    if (address) *address = place.offset;
    if (size) *size = place.size;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!modules.contains(module)) return CUDA_ERROR_INVALID_HANDLE;
    if (!modules[module].kernels.contains(name)) return CUDA_ERROR_NOT_FOUND;
    CUfunction handle = modules[module].kernels[name];
    if (!kernels[handle].code.refusal.empty()) return cannot_run(kernels[handle].code.refusal);
    *function = handle;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!kernels.contains(function)) return CUDA_ERROR_INVALID_HANDLE;
    int answer = kernel_attribute(attribute, kernels[function]);
    if (answer < 0) return CUDA_ERROR_INVALID_VALUE;
    *value = answer;
    return CUDA_SUCCESS;
}

// The new limit replaces the old one even if it is lower.
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!kernels.contains(function)) return CUDA_ERROR_INVALID_HANDLE;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
    LoadedKernel &kernel = kernels[function];
    if (value < 0 || value + kernel.code.static_shared_bytes > card::MOST_SHARED) return CUDA_ERROR_INVALID_VALUE;
    kernel.most_dynamic_shared = value;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments,
                        void **extra) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!kernels.contains(function) || !queue::is_stream(stream)) return CUDA_ERROR_INVALID_HANDLE;
    if (extra) return cannot_run("a launch with its arguments in `extra`");
    const LoadedKernel &kernel = kernels[function];
    Launch launch{.kernel = &kernel.code,
                  .grid = {grid_x, grid_y, grid_z},
                  .block = {block_x, block_y, block_z},
                  .dynamic_shared_bytes = shared_bytes};
    if (CUresult error = check_launch(launch, kernel)) return error;

    const Function &code = *kernel.code.function;
    if (!arguments && !code.parameters.empty()) return CUDA_ERROR_INVALID_VALUE;
    launch.parameters.resize(code.parameter_bytes);
    for (size_t index = 0; index < code.parameters.size(); index++) {
        Place place = code.parameters[index];
        std::memcpy(&launch.parameters[place.offset], arguments[index], place.size);
    }
    settings::log_event("launch", std::to_string(current_gpu()) + " " + code.name);
    queue::add(std::move(launch));
    return CUDA_SUCCESS;
}
