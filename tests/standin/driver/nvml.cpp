// NVML, which is the same library under a second name. Like the real one, it ignores CUDA_VISIBLE_DEVICES.
#include <nvml.h>
#include <time.h>

#include <cstdio>

#include "driver/card.h"
#include "driver/settings.h"

using namespace standin;
using settings::Throttle;

namespace {

constexpr u64 ENERGY_PERIOD_MS = 100;
constexpr u64 IDLE_WATTS = 50;
constexpr u64 TICKS_PER_MILLIJOULE = 500;

int nvml_users = 0;
// The two are counted apart, so that they agree in whichever order they are read.
u64 clock_readings = 0;
u64 reason_readings = 0;

nvmlReturn_t begin_nvml_call(const char *name) {
    settings::trace(name);
    return nvml_users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

// A GPU's handle is its number plus one.
nvmlReturn_t begin_nvml_call(const char *name, nvmlDevice_t device) {
    if (nvmlReturn_t error = begin_nvml_call(name)) return error;
    u64 gpu = reinterpret_cast<uintptr_t>(device) - 1;
    return gpu < u64(settings::gpu_count()) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t read_reasons(const char *name, nvmlDevice_t device, unsigned long long *reasons) {
    if (nvmlReturn_t error = begin_nvml_call(name, device)) return error;
    Throttle throttle = settings::throttle();
    *reasons = nvmlClocksEventReasonNone;
    if (reason_readings++ >= throttle.readings) return NVML_SUCCESS;
    if (throttle.reason == Throttle::thermal) *reasons = nvmlClocksEventReasonSwThermalSlowdown;
    if (throttle.reason == Throttle::power) *reasons = nvmlClocksEventReasonSwPowerCap;
    return NVML_SUCCESS;
}

u64 host_ms() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

int card::current_mhz() { return clock_readings < settings::throttle().readings ? THROTTLED_MHZ : FULL_MHZ; }

nvmlReturn_t nvmlInitWithFlags(unsigned) {
    settings::trace(__func__);
    nvml_users++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit() { return nvmlInitWithFlags(0); }

nvmlReturn_t nvmlShutdown() {
    if (nvmlReturn_t error = begin_nvml_call(__func__)) return error;
    nvml_users--;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
    if (nvmlReturn_t error = begin_nvml_call(__func__)) return error;
    std::snprintf(version, size, "0.0");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    if (nvmlReturn_t error = begin_nvml_call(__func__)) return error;
    for (int gpu = 0; gpu < settings::gpu_count(); gpu++) {
        if (card::uuid_of(gpu) != uuid) continue;
        *device = reinterpret_cast<nvmlDevice_t>(uintptr_t(gpu) + 1);
        return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t, unsigned *mhz) {
    if (nvmlReturn_t error = begin_nvml_call(__func__, device)) return error;
    *mhz = card::FULL_MHZ;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t, unsigned *mhz) {
    if (nvmlReturn_t error = begin_nvml_call(__func__, device)) return error;
    *mhz = card::current_mhz();
    clock_readings++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *reasons) {
    return read_reasons(__func__, device, reasons);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
    return read_reasons(__func__, device, reasons);
}

// Like a real counter, it moves only once in each period.
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
    if (nvmlReturn_t error = begin_nvml_call(__func__, device)) return error;
    static u64 last_period = 0;
    static u64 counter = 0;
    u64 period = host_ms() / ENERGY_PERIOD_MS;
    if (period != last_period) counter = period * ENERGY_PERIOD_MS * IDLE_WATTS + ticks / TICKS_PER_MILLIJOULE;
    last_period = period;
    *millijoules = counter;
    return NVML_SUCCESS;
}
