// What must be true before a call to the driver can do its work.
#pragma once
#include <cuda.h>

#include <cstdint>
#include <map>

namespace standin {

// Each traces the call, and returns the error that it must give at once, if there is one.
CUresult begin_call(const char *name);
CUresult begin_call_on_device(const char *name, CUdevice device);
CUresult begin_call_in_context(const char *name);

// These give a GPU's number among all, visible or not.
int gpu_of(CUdevice device);
int current_gpu();
bool has_context();

// No handle is given twice, so a stale one is always noticed.
inline uintptr_t next_handle = 0x1000;

template <class Handle>
Handle new_handle() {
    return reinterpret_cast<Handle>(next_handle++);
}

}  // namespace standin
