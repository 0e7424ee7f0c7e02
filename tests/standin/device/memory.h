// The memory that kernels can reach. Device addresses are not host addresses, and have wide gaps between them, so
// that a stray access finds nothing.
#pragma once
#include "device/values.h"

namespace standin::memory {

enum class Use {
    buffer,    // From cuMemAlloc.
    variable,  // A module's `__device__` or `__constant__` variable.
    pinned,    // Host memory from cuMemHostAlloc, whose address is the same on both sides.
    mapped,    // Pinned memory for which the host may ask the device's address.
};

struct Allocation {
    u64 address;
    size_t size;
    char *bytes;
    Use use;

    bool is_on_host() const { return use == Use::pinned || use == Use::mapped; }
};

// Returns the address, or 0 if the host has no room.
u64 allocate(size_t size, Use use);
void release(u64 address);

// These return null unless the whole range lies in one allocation.
const Allocation *allocation_at(u64 address, size_t size);
char *bytes_at(u64 address, size_t size);

size_t used_on_device();

}  // namespace standin::memory
