// All streams share one queue, and nothing in it runs until the host waits. So a forgotten wait shows, and a kernel's
// fault comes late, as on a GPU. It then stays for the life of the process.
#pragma once
#include <cuda.h>

#include <functional>

#include "device/launch.h"

namespace standin::queue {

void add(std::function<void()> work);
void add(Launch launch);

// Runs all that is queued, and returns the sticky error.
CUresult finish();
CUresult sticky_error();

// The device's clock.
u64 now_ns();

bool is_stream(CUstream stream);

}  // namespace standin::queue
