// A stand-in for libcuda.so.1 and libnvidia-ml.so.1, for tests. The real headers check every signature.
// Work waits in one queue until the host waits for it, so a forgotten wait shows, and faults come late and stay.
// STANDIN_GPUS is the number of devices, and STANDIN_TRACE names the calls.
#include <elf.h>
#include <nvml.h>
#include <unistd.h>
#include <chrono>
#include <deque>
#include <functional>
#include "ptx.h"

static pid_t owner;
static CUresult sticky;
static thread_local CUcontext current;
static vector<int> visible;
static std::deque<std::function<void()>> queue;
struct CUevent_st { bool recorded, done; u64 at; };
struct CUmod_st : Module {};
struct CUfunc_st : Kernel {};
constexpr size_t MEMORY = 1 << 30;

static int gpus() { return getenv("STANDIN_GPUS") ? atoi(getenv("STANDIN_GPUS")) : 1; }
static string uuid(int gpu) { return "GPU-00000000-0000-0000-0000-00000000000" + std::to_string(gpu); }
static CUresult drain() {
  for (; !queue.empty(); queue.pop_front())
    try { if (!sticky) queue.front()(); } catch (Fault &fault) { sticky = fault.code; }
  return sticky;
}
static size_t used() { size_t sum = 0; for (auto &each : allocations) sum += each.second.second; return sum; }
#define TRACE if (getenv("STANDIN_TRACE")) fprintf(stderr, "standin: %s\n", __func__);
#define READY TRACE if (owner != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
#define LIVE READY if (!current) return CUDA_ERROR_INVALID_CONTEXT; if (sticky) return sticky;
#define NEED(condition, error) if (!(condition)) return CUDA_ERROR_##error;
#define DEVICE READY NEED(device >= 0 && device < (int)visible.size(), INVALID_DEVICE)
#define OK return CUDA_SUCCESS;

CUresult cuInit(unsigned) {
  TRACE
  if (owner) return owner == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;  // After a fork.
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  for (int i = 0; !list && i < gpus(); i++) visible.push_back(i);
  for (string rest = list ? list + string(",") : ""; rest.size(); rest.erase(0, rest.find(',') + 1)) {
    string name = rest.substr(0, rest.find(','));
    int i = 0;
    while (i < gpus() && name != std::to_string(i) && name != uuid(i)) i++;
    if (i == gpus()) break;
    visible.push_back(i);
  }
  NEED(visible.size(), NO_DEVICE)
  owner = getpid(); OK
}
CUresult cuDriverGetVersion(int *version) { *version = CUDA_VERSION; OK }
CUresult cuGetExportTable(const void **, const CUuuid *) { TRACE return CUDA_ERROR_NOT_SUPPORTED; }  // NVRTC crashes if this is missing.
CUresult cuDeviceGetCount(int *count) { READY *count = visible.size(); OK }
CUresult cuDeviceGet(CUdevice *out, int device) { DEVICE *out = device; OK }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { DEVICE snprintf(name, size, "Stand-in GPU"); OK }
CUresult cuDeviceGetUuid(CUuuid *id, CUdevice device) { DEVICE *id = {}, id->bytes[15] = visible[device]; OK }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { DEVICE *bytes = MEMORY; OK }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  DEVICE
#define IS(name, number) case CU_DEVICE_ATTRIBUTE_##name: *value = number; OK
  switch (attribute) {
    IS(COMPUTE_CAPABILITY_MAJOR, 9) IS(COMPUTE_CAPABILITY_MINOR, 0) IS(MULTIPROCESSOR_COUNT, 2) IS(WARP_SIZE, 32) IS(L2_CACHE_SIZE, 1 << 20)
    IS(MAX_THREADS_PER_BLOCK, 1024) IS(MAX_REGISTERS_PER_BLOCK, 65536) IS(MAX_SHARED_MEMORY_PER_BLOCK, 49152) IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 232448)
    IS(PCI_DOMAIN_ID, 0) IS(PCI_BUS_ID, 0xf0 + visible[device]) IS(PCI_DEVICE_ID, 0) IS(KERNEL_EXEC_TIMEOUT, 0) IS(COMPUTE_MODE, 0) IS(CLOCK_RATE, 1000000)
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { DEVICE *context = (CUcontext)(intptr_t)(device + 1); OK }
CUresult cuCtxSetCurrent(CUcontext context) { READY current = context; OK }
CUresult cuCtxGetCurrent(CUcontext *context) { READY *context = current; OK }
CUresult cuCtxSynchronize() { LIVE return drain(); }
CUresult cuStreamCreate(CUstream *stream, unsigned) { LIVE *stream = (CUstream)16; OK }
CUresult cuStreamSynchronize(CUstream) { LIVE return drain(); }

CUresult cuMemAlloc(CUdeviceptr *at, size_t size) { LIVE NEED(size, INVALID_VALUE) NEED(size <= MEMORY - used(), OUT_OF_MEMORY) *at = allocate(size); OK }
CUresult cuMemFree(CUdeviceptr at) { LIVE if (drain()) return sticky; NEED(allocations.count(at), INVALID_VALUE) free(allocations[at].first), allocations.erase(at); OK }
CUresult cuMemHostAlloc(void **at, size_t size, unsigned) { LIVE *at = aligned_alloc(4096, size + 4095 & ~4095), allocations[(u64)*at] = {(char *)*at, size}; OK }
CUresult cuMemFreeHost(void *at) { return cuMemFree((u64)at); }
CUresult cuMemHostGetDevicePointer(CUdeviceptr *at, void *host, unsigned) { LIVE NEED(find((u64)host, 1), INVALID_VALUE) *at = (u64)host; OK }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) { LIVE NEED(find(to, size), INVALID_VALUE) if (!drain()) memcpy(find(to, size), from, size); return sticky; }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { LIVE NEED(find(from, size), INVALID_VALUE) if (!drain()) memcpy(to, find(from, size), size); return sticky; }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream) { LIVE NEED(find(to, size) && find(from, size), INVALID_VALUE) queue.push_back([=] { memmove(find(to, size), find(from, size), size), ticks += size; }); OK }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream) { LIVE NEED(find(to, size), INVALID_VALUE) queue.push_back([=] { memset(find(to, size), byte, size), ticks += size; }); OK }

CUresult cuEventCreate(CUevent *event, unsigned) { LIVE *event = new CUevent_st{}; OK }
CUresult cuEventDestroy(CUevent) { LIVE OK }
CUresult cuEventRecord(CUevent event, CUstream) { LIVE *event = {true, false}, queue.push_back([=] { *event = {true, true, ticks}; }); OK }
CUresult cuEventSynchronize(CUevent) { LIVE return drain(); }
CUresult cuEventQuery(CUevent event) { LIVE if (event->done || !event->recorded) OK drain(); return CUDA_ERROR_NOT_READY; }
CUresult cuEventElapsedTime(float *ms, CUevent a, CUevent b) { LIVE NEED(a->recorded && b->recorded, INVALID_HANDLE) NEED(a->done && b->done, NOT_READY) *ms = i64(b->at - a->at) / 1e6; OK }

CUresult cuModuleLoadData(CUmodule *out, const void *image) {
  LIVE
  auto *bytes = (const char *)image;
  auto *elf = (const Elf64_Ehdr *)image;
  NEED(!strncmp(bytes, ELFMAG, 4), INVALID_IMAGE)
  NEED((elf->e_ident[EI_ABIVERSION] > 7 ? elf->e_flags >> 8 & 255 : elf->e_flags & 255) == 90, NO_BINARY_FOR_GPU)
  auto *heads = (const Elf64_Shdr *)(bytes + elf->e_shoff);
  std::map<string, string> section;
  for (int i = 0; i < elf->e_shnum; i++)
    if (heads[i].sh_type != SHT_NOBITS) section[bytes + heads[elf->e_shstrndx].sh_offset + heads[i].sh_name].assign(bytes + heads[i].sh_offset, heads[i].sh_size);
  if (!section.count(".nv_debug_ptx_txt")) return fputs("standin: build with -lineinfo\n", stderr), CUDA_ERROR_NOT_SUPPORTED;
  parse(section[".nv_debug_ptx_txt"], *(*out = new CUmod_st));
  for (const char *at = section[".nv.info"].data(), *end = at + section[".nv.info"].size(); at < end; at += 4 + (*at == 4 ? *(uint16_t *)(at + 2) : 0))
    if (auto *pair = (const uint32_t *)(at + 4); at[1] == 0x2f)  // The registers that the real assembler gave a kernel.
      (*out)->kernels[&section[".strtab"][((const Elf64_Sym *)section[".symtab"].data())[pair[0]].st_name]].registers = pair[1];
  OK
}
CUresult cuModuleUnload(CUmodule module) { LIVE if (drain()) return sticky; for (auto &each : module->globals) cuMemFree(each.second.first); delete module; OK }
CUresult cuModuleGetGlobal(CUdeviceptr *at, size_t *size, CUmodule module, const char *name) { LIVE NEED(module->globals.count(name), NOT_FOUND) std::tie(*at, *size) = module->globals[name]; OK }
CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
  LIVE NEED(module->kernels.count(name), NOT_FOUND)
  *out = (CUfunction)&module->kernels[name];
  if ((*out)->refusal.size()) return fprintf(stderr, "standin: cannot run %s\n", (*out)->refusal.c_str()), CUDA_ERROR_NOT_SUPPORTED;
  OK
}
static int fitting(CUfunction f) { return std::min(1024, 16384 / ((std::max(f->registers, 1) * 32 + 255) / 256 * 256) * 128); }
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction f) {
  LIVE
#define HAS(name, number) case CU_FUNC_ATTRIBUTE_##name: *value = number; OK
  switch (attribute) {
    HAS(NUM_REGS, f->registers) HAS(SHARED_SIZE_BYTES, f->shared) HAS(LOCAL_SIZE_BYTES, f->local) HAS(MAX_THREADS_PER_BLOCK, std::min(f->bound, fitting(f)))
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}
CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute attribute, int value) {
  LIVE NEED(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value + f->shared <= 232448, INVALID_VALUE)
  f->dynamic = value + f->shared; OK
}
CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned dynamic, CUstream, void **values, void **) {
  LIVE
  Size grid{gx, gy, gz}, block{bx, by, bz};
  NEED(grid.count() && gy < 65536 && gz < 65536 && bz <= 64 && block.count() && block.count() <= f->bound && dynamic + f->shared <= f->dynamic, INVALID_VALUE)
  NEED(block.count() <= fitting(f), LAUNCH_OUT_OF_RESOURCES)
  NEED(values || f->parameters.empty(), INVALID_VALUE)
  vector<char> parameters(f->parameter_bytes);
  for (auto [at, size] : f->parameters) memcpy(&parameters[at], *values++, size);
  queue.push_back([=]() mutable { run_grid(*f, grid, block, dynamic, parameters); }); OK
}

CUresult cuGetProcAddress(const char *name, void **out, int, cuuint64_t, CUdriverProcAddressQueryResult *status) {
#define E(function) {#function, (void *)function},  // The plain name leads to the version that cuda.h maps it to.
  static const std::map<string, void *> table = {
    E(cuInit) E(cuDriverGetVersion) E(cuDeviceGetCount) E(cuDeviceGet) E(cuDeviceGetName) E(cuDeviceGetUuid) E(cuDeviceTotalMem) E(cuDeviceGetAttribute)
    E(cuDevicePrimaryCtxRetain) E(cuCtxSetCurrent) E(cuCtxGetCurrent) E(cuCtxSynchronize) E(cuStreamCreate) E(cuStreamSynchronize) E(cuMemAlloc) E(cuMemFree)
    E(cuMemFreeHost) E(cuMemHostAlloc) E(cuMemHostGetDevicePointer) E(cuMemcpyHtoD) E(cuMemcpyDtoH) E(cuMemcpyDtoDAsync) E(cuMemsetD8Async) E(cuEventCreate) E(cuEventDestroy)
    E(cuEventRecord) E(cuEventSynchronize) E(cuEventQuery) E(cuEventElapsedTime) E(cuModuleLoadData) E(cuModuleUnload) E(cuModuleGetGlobal) E(cuModuleGetFunction)
    E(cuFuncGetAttribute) E(cuFuncSetAttribute) E(cuLaunchKernel) E(cuGetProcAddress)};
  *out = table.count(name) ? table.at(name) : nullptr;
  if (status) *status = *out ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  OK
}

// NVML ignores CUDA_VISIBLE_DEVICES. The counter moves every 100 ms: 50 W, and 2 µJ for each instruction.
nvmlReturn_t nvmlInitWithFlags(unsigned) { return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *name, nvmlDevice_t *device) {
  for (intptr_t i = 0; i < gpus(); i++) if (uuid(i) == name) return *device = (nvmlDevice_t)(i + 1), NVML_SUCCESS;
  return NVML_ERROR_NOT_FOUND;
}
nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t, unsigned long long *reasons) { return *reasons = 0, NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t, unsigned long long *millijoules) {
  static u64 period, counter;
  u64 now = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(100);
  if (now != period) period = now, counter = now * 5000 + ticks / 500;
  return *millijoules = counter, NVML_SUCCESS;
}
nvmlReturn_t nvmlSystemGetDriverVersion(char *v, unsigned n) { snprintf(v, n, "0.0"); return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t, nvmlClockType_t, unsigned *m) { *m = 1000; return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t, nvmlClockType_t, unsigned *m) { *m = 1000; return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t, unsigned long long *reasons) { return *reasons = 0, NVML_SUCCESS; }
