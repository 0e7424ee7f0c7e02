#include "device/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <map>

namespace standin::memory {
namespace {

constexpr u64 FIRST_ADDRESS = 1ull << 50;
constexpr u64 GAP = 2 << 20;
constexpr u64 ALIGNMENT = 512;
constexpr int FRESH_BYTE = 0xCD;  // So that nothing can rely on new memory being zero.

std::map<u64, Allocation> allocations;
u64 next_address = FIRST_ADDRESS;

}  // namespace

// The pages are mapped, and later unmapped, so that a host that uses pinned memory after freeing it crashes.
u64 allocate(size_t size, Use use) {
    void *pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return 0;
    std::memset(pages, use == Use::variable ? 0 : FRESH_BYTE, size);
    Allocation allocation{.address = u64(pages), .size = size, .bytes = static_cast<char *>(pages), .use = use};
    if (!allocation.is_on_host()) {
        allocation.address = next_address;
        next_address += round_up(size, ALIGNMENT) + GAP;
    }
    allocations[allocation.address] = allocation;
    return allocation.address;
}

void release(u64 address) {
    const Allocation &allocation = allocations.at(address);
    munmap(allocation.bytes, allocation.size);
    allocations.erase(address);
}

const Allocation *allocation_at(u64 address, size_t size) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return nullptr;
    const Allocation &allocation = (--after)->second;
    if (size > allocation.size || address - allocation.address > allocation.size - size) return nullptr;
    return &allocation;
}

char *bytes_at(u64 address, size_t size) {
    const Allocation *allocation = allocation_at(address, size);
    if (!allocation) return nullptr;
    return allocation->bytes + (address - allocation->address);
}

size_t used_on_device() {
    size_t sum = 0;
    for (const auto &[address, allocation] : allocations) {
        if (!allocation.is_on_host()) sum += allocation.size;
    }
    return sum;
}

}  // namespace standin::memory
