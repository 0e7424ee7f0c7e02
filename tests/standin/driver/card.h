// The card that the stand-in plays. Its limits are those of sm_90, and its sizes are small.
#pragma once
#include <string>

#include "device/launch.h"

namespace standin::card {

constexpr const char *NAME = "CUDA stand-in";
constexpr int ARCHITECTURE = 90;
constexpr int MULTIPROCESSORS = 2;
constexpr int CACHE_BYTES = 1 << 20;
constexpr int FIRST_PCI_BUS = 0xF0;

constexpr int MOST_THREADS = 1024;
constexpr Size LARGEST_BLOCK = {1024, 1024, 64};
constexpr Size LARGEST_GRID = {0x7FFFFFFF, 65535, 65535};
constexpr int SHARED_WITHOUT_ASKING = 48 << 10;
constexpr int MOST_SHARED = 227 << 10;

constexpr int REGISTER_BANKS = 4;
constexpr int REGISTERS_PER_BANK = 16384;
constexpr int REGISTER_UNIT = 256;

constexpr int FULL_MHZ = 1000;  // At which a tick is a nanosecond.
constexpr int THROTTLED_MHZ = 500;

// A GPU's number is its place among all of them, whichever are visible.
inline std::string uuid_of(int gpu) {
    return std::string("GPU-00000000-0000-0000-0000-00000000000") + "0123456789abcdef"[gpu];
}

// The clock at which work runs now. NVML's readings move it on.
int current_mhz();

}  // namespace standin::card
