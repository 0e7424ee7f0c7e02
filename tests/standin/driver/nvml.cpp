// NVML, which is the same library under a second name. Like the real one, it ignores CUDA_VISIBLE_DEVICES.
#include <nvml.h>
#include <time.h>
#include <unistd.h>
#include <cstdio>
#include <utility>
#include "driver/card.h"
#include "driver/context.h"
#include "driver/settings.h"

using namespace standin;
using settings::Meter;
using settings::Throttle;

namespace {

constexpr u64 ENERGY_PERIOD_MS = 100;
constexpr u64 IDLE_WATTS = 10;
constexpr u64 TICK_MICROJOULES = 2;
constexpr u64 ROOT_MICROJOULES = 100;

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

u64 host_us() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1'000'000 + now.tv_nsec / 1000;
}

u64 used_microjoules() { return host_us() * IDLE_WATTS + ticks * TICK_MICROJOULES + square_roots * ROOT_MICROJOULES; }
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

// Ray asks these three when it starts a node.
nvmlReturn_t nvmlDeviceGetCount(unsigned *count) {
    if (nvmlReturn_t error = begin_nvml_call(__func__)) return error;
    *count = settings::gpu_count();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned gpu, nvmlDevice_t *device) {
    *device = reinterpret_cast<nvmlDevice_t>(uintptr_t(gpu) + 1);
    return begin_nvml_call(__func__, *device);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    if (nvmlReturn_t error = begin_nvml_call(__func__, device)) return error;
    std::snprintf(name, size, "%s", card::NAME);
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

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *address, nvmlDevice_t *device) {
    if (nvmlReturn_t error = begin_nvml_call(__func__)) return error;
    int bus = 0;
    if (std::sscanf(address, "%*x:%x:00.0", &bus) != 1) return NVML_ERROR_INVALID_ARGUMENT;
    int gpu = bus - card::FIRST_PCI_BUS;
    if (gpu < 0 || gpu >= settings::gpu_count()) return NVML_ERROR_NOT_FOUND;
    *device = reinterpret_cast<nvmlDevice_t>(uintptr_t(gpu) + 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    if (nvmlReturn_t error = begin_nvml_call(__func__, device)) return error;
    *current = *pending = settings::meter() == Meter::mig ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes) {
    if (nvmlReturn_t error = begin_nvml_call(__func__, device)) return error;
    std::vector<unsigned> pids = settings::further_users();
    if (has_context()) pids.push_back(getpid() + settings::pid_offset());
    unsigned room = std::exchange(*count, pids.size());
    if (room < pids.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned pid : pids) *processes++ = {.pid = pid};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *) {
    *count = 0;
    return begin_nvml_call(__func__, device);
}

// Like a real counter, it moves only once in each period. It does so when it is next read, and is exact then, so that
// a test's truth does not depend on how busy the host is.
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
    if (nvmlReturn_t error = begin_nvml_call(__func__, device)) return error;
    if (settings::meter() == Meter::none) return NVML_ERROR_NOT_SUPPORTED;
    if (settings::meter() == Meter::denied) return NVML_ERROR_NO_PERMISSION;
    static u64 last_period = 0;
    static u64 counter = 0;
    u64 period = host_us() / 1000 / ENERGY_PERIOD_MS;
    if (period != last_period) counter = used_microjoules() / 1000;
    last_period = period;
    *millijoules = counter;
    return NVML_SUCCESS;
}
