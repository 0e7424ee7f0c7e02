#include "driver/queue.h"

#include <optional>

#include "driver/card.h"
#include "driver/settings.h"

namespace standin::queue {
namespace {

// Either a launch or some other work.
struct Item {
    std::optional<Launch> launch;
    std::function<void()> work;
    u64 idle_ns = 0;  // How long the device had to wait for it.
};

std::vector<Item> items;
CUresult first_fault = CUDA_SUCCESS;
u64 clock_ns = 0;

CUresult error_for(Fault fault) {
    switch (fault) {
        case Fault::illegal_address: return CUDA_ERROR_ILLEGAL_ADDRESS;
        case Fault::misaligned_address: return CUDA_ERROR_MISALIGNED_ADDRESS;
        case Fault::failed_assertion: return CUDA_ERROR_ASSERT;
        default: return CUDA_ERROR_LAUNCH_FAILED;
    }
}

bool is_held() {
    for (Item &item : items) {
        if (item.launch && waits_for_host(*item.launch)) return true;
    }
    return false;
}

// A slow host leaves the device idle, unless an earlier kernel still holds the stream.
void add_item(Item item) {
    u64 delay_ns = settings::host_delay_ns();
    if (delay_ns && !is_held()) item.idle_ns = delay_ns;
    items.push_back(std::move(item));
}

void run_item(Item &item) {
    clock_ns += item.idle_ns;
    u64 ticks_before = ticks;
    if (item.launch) {
        run_grid(*item.launch);
    } else {
        item.work();
    }
    clock_ns += (ticks - ticks_before) * card::FULL_MHZ / card::current_mhz();
}

}  // namespace

void add(std::function<void()> work) { add_item({.work = std::move(work)}); }

void add(Launch launch) { add_item({.launch = std::move(launch)}); }

CUresult finish() {
    try {
        for (Item &item : items) run_item(item);
    } catch (Fault fault) {
        first_fault = error_for(fault);
    }
    items.clear();
    return first_fault;
}

CUresult sticky_error() { return first_fault; }

u64 now_ns() { return clock_ns; }

}  // namespace standin::queue
