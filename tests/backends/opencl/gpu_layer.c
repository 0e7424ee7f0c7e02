/* An OpenCL layer that makes the system's PoCL behave as a GPU's driver does. The loader takes it from OPENCL_LAYERS.
 *
 * LAYER_GPUS=A;B      It has a GPU for each description, which is one of these:
 *                       amd BUS FUNCTION          ROCm's, which has no PCI domain and is named by its instruction set
 *                       pci DOMAIN BUS            one with cl_khr_pci_bus_info
 *                       plain                     one with no address
 *                       accelerator               not a GPU after all
 *                     A number and a colon before one put it on that platform, of up to 4.
 * LAYER_DRIVERS=A;B   The platforms' names.
 * LAYER_VENDOR=NAME   The GPUs' maker.
 * LAYER_BOARD=NAME    The board name of ROCm's GPUs.
 * LAYER_STICKY=1      A work-group of 2 stands for an illegal address. All later work of the process fails.
 * LAYER_EXCLUSIVE=F   Only the process that has locked this file gets a context.
 * LAYER_TIMER=N       Events count N ticks for each nanosecond, or with 0, one tick for any launch.
 * LAYER_LATE_MS=N     A program's first launch takes this much longer, as if it were being compiled.
 * LAYER_LOG=F         Appends "launch ITEMS" and "refused" to this file.
 */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { MOST_PLATFORMS = 4, MOST_GPUS = 8, NVIDIAS_FAULT = -9999, AMD = 0x1002 };

typedef struct {
    int platform;
    char style[16];
    unsigned numbers[2];
} Gpu;

static const cl_icd_dispatch *next;
static cl_device_id real_device;
/* The addresses of these are the handles that the host gets. */
static char drivers[MOST_PLATFORMS][64];
static Gpu gpus[MOST_GPUS];
static int platform_count, gpu_count;
static cl_device_id opened;
static int is_dead, has_the_gpu, is_compiled;

static void note(const char *format, size_t number) {
    if (!getenv("LAYER_LOG")) return;
    FILE *log = fopen(getenv("LAYER_LOG"), "a");
    fprintf(log, format, number);
    fclose(log);
}

static cl_int answer(const void *value, size_t length, void *to, size_t *length_to) {
    if (to) memcpy(to, value, length);
    if (length_to) *length_to = length;
    return CL_SUCCESS;
}

#define ANSWER_TEXT(text) return answer(text, strlen(text) + 1, to, length)
#define ANSWER(type, ...) return answer((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), to, length)

static void find_real_device(void) {
    cl_platform_id platforms[8];
    cl_uint count;
    next->clGetPlatformIDs(8, platforms, &count);
    for (cl_uint i = 0; i < count; i++) {
        char version[512];
        next->clGetPlatformInfo(platforms[i], CL_PLATFORM_VERSION, sizeof version, version, NULL);
        if (!real_device || !strstr(version, "3.0-rc2"))
            next->clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_CPU, 1, &real_device, NULL);
    }
}

static void read_settings(void) {
    char *rest = strdup(getenv("LAYER_DRIVERS") ?: "NVIDIA CUDA");
    while (rest) strcpy(drivers[platform_count++], strsep(&rest, ";"));
    rest = strdup(getenv("LAYER_GPUS") ?: "pci 0 1");
    while (rest) {
        Gpu *gpu = &gpus[gpu_count++];
        char *text = strsep(&rest, ";");
        if (text[1] == ':') gpu->platform = atoi(strsep(&text, ":"));
        sscanf(text, "%15s %u %u", gpu->style, &gpu->numbers[0], &gpu->numbers[1]);
    }
}

static cl_int list_platforms(cl_uint room, cl_platform_id *to, cl_uint *count) {
    if (!real_device) find_real_device();
    for (int i = 0; to && i < platform_count; i++) to[i] = (cl_platform_id)drivers[i];
    if (count) *count = platform_count;
    return CL_SUCCESS;
}

static cl_int platform_info(cl_platform_id platform, cl_platform_info name, size_t room, void *to, size_t *length) {
    if (name == CL_PLATFORM_VERSION) ANSWER_TEXT("OpenCL 3.0 layer");
    ANSWER_TEXT((char *)platform);
}

static cl_int list_devices(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *to, cl_uint *count) {
    cl_uint found = 0;
    for (int i = 0; i < gpu_count; i++) {
        if (drivers[gpus[i].platform] != (char *)platform) continue;
        if (to) to[found] = (cl_device_id)&gpus[i];
        found++;
    }
    if (count) *count = found;
    return CL_SUCCESS;
}

static const char *extensions(const Gpu *gpu) {
    if (!strcmp(gpu->style, "amd")) return "cl_amd_device_attribute_query";
    if (!strcmp(gpu->style, "pci")) return "cl_khr_pci_bus_info";
    return "";
}

static cl_int device_info(cl_device_id device, cl_device_info name, size_t room, void *to, size_t *length) {
    const Gpu *gpu = (Gpu *)device;
    const char topology[24] = {[0] = 1, [21] = gpu->numbers[0], [23] = gpu->numbers[1]};
    switch (name) {
    case CL_DEVICE_TYPE:
        ANSWER(cl_device_type, strcmp(gpu->style, "accelerator") ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_ACCELERATOR);
    case CL_DEVICE_PLATFORM: ANSWER(char *, drivers[gpu->platform]);
    case CL_DEVICE_NAME: ANSWER_TEXT(strcmp(gpu->style, "amd") ? "Layer GPU" : "gfx942");
    case CL_DEVICE_BOARD_NAME_AMD: ANSWER_TEXT(getenv("LAYER_BOARD") ?: "");
    case CL_DEVICE_VENDOR:
        if (!getenv("LAYER_VENDOR")) break;
        ANSWER_TEXT(getenv("LAYER_VENDOR"));
    case CL_DEVICE_VENDOR_ID: ANSWER(cl_uint, AMD);
    case CL_DEVICE_EXTENSIONS: ANSWER_TEXT(extensions(gpu));
    case CL_DEVICE_MAX_COMPUTE_UNITS: ANSWER(cl_uint, 4);
    case CL_DEVICE_GLOBAL_MEM_CACHE_SIZE: ANSWER(cl_ulong, 32 << 10);
    case CL_DEVICE_PCI_BUS_INFO_KHR: ANSWER(cl_uint, gpu->numbers[0], gpu->numbers[1], 0, 0);
    case CL_DEVICE_TOPOLOGY_AMD: return answer(topology, sizeof topology, to, length);
    }
    return next->clGetDeviceInfo(real_device, name, room, to, length);
}

static cl_int keep_device(cl_device_id device) { return CL_SUCCESS; }

static int takes_the_gpu(void) {
    if (has_the_gpu || !getenv("LAYER_EXCLUSIVE")) return 1;
    int file = open(getenv("LAYER_EXCLUSIVE"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    has_the_gpu = !flock(file, LOCK_EX | LOCK_NB);
    if (!has_the_gpu) close(file);
    return has_the_gpu;
}

static cl_context new_context(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                              void (*notify)(const char *, const void *, size_t, void *), void *data, cl_int *status) {
    if (!takes_the_gpu()) {
        note("refused\n", 0);
        *status = CL_INVALID_DEVICE;
        return NULL;
    }
    opened = devices[0];
    return next->clCreateContext(NULL, 1, &real_device, notify, data, status);
}

static cl_int context_info(cl_context context, cl_context_info name, size_t room, void *to, size_t *length) {
    if (name == CL_CONTEXT_DEVICES) ANSWER(cl_device_id, opened);
    return next->clGetContextInfo(context, name, room, to, length);
}

static cl_command_queue new_queue(cl_context context, cl_device_id device, const cl_queue_properties *properties,
                                  cl_int *status) {
    return next->clCreateCommandQueueWithProperties(context, real_device, properties, status);
}

static cl_int queue_info(cl_command_queue queue, cl_command_queue_info name, size_t room, void *to, size_t *length) {
    if (name == CL_QUEUE_DEVICE) ANSWER(cl_device_id, opened);
    return next->clGetCommandQueueInfo(queue, name, room, to, length);
}

static cl_program from_binary(cl_context context, cl_uint count, const cl_device_id *devices, const size_t *lengths,
                              const unsigned char **binaries, cl_int *statuses, cl_int *status) {
    return next->clCreateProgramWithBinary(context, 1, &real_device, lengths, binaries, statuses, status);
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                    void (*notify)(cl_program, void *), void *data) {
    if (is_dead) return NVIDIAS_FAULT;
    is_compiled = 0;
    return next->clBuildProgram(program, 1, &real_device, options, notify, data);
}

static cl_int build_info(cl_program program, cl_device_id device, cl_program_build_info name, size_t room, void *to,
                         size_t *length) {
    return next->clGetProgramBuildInfo(program, real_device, name, room, to, length);
}

static cl_int group_info(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name, size_t room, void *to,
                         size_t *length) {
    return next->clGetKernelWorkGroupInfo(kernel, real_device, name, room, to, length);
}

/* As on NVIDIA's driver, only a program that was built from its text knows its arguments. */
static cl_int argument_info(cl_kernel kernel, cl_uint position, cl_kernel_arg_info name, size_t room, void *to,
                            size_t *length) {
    cl_program program;
    size_t text_length = 0;
    next->clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof program, &program, NULL);
    next->clGetProgramInfo(program, CL_PROGRAM_SOURCE, 0, NULL, &text_length);
    if (text_length <= 1) return CL_KERNEL_ARG_INFO_NOT_AVAILABLE;
    return next->clGetKernelArgInfo(kernel, position, name, room, to, length);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset, const size_t *global,
                     const size_t *local, cl_uint count, const cl_event *awaited, cl_event *event) {
    if (is_dead) return CL_OUT_OF_RESOURCES;
    note("launch %zu\n", global[0]);
    if (getenv("LAYER_STICKY") && local && local[0] == 2) is_dead = 1;
    return next->clEnqueueNDRangeKernel(queue, kernel, axes, offset, global, local, count, awaited, event);
}

static cl_int wait_for(cl_uint count, const cl_event *events) {
    cl_command_type command;
    next->clGetEventInfo(events[0], CL_EVENT_COMMAND_TYPE, sizeof command, &command, NULL);
    if (command == CL_COMMAND_NDRANGE_KERNEL && !is_compiled) {
        usleep(1000 * atoi(getenv("LAYER_LATE_MS") ?: "0"));
        is_compiled = 1;
    }
    cl_int status = next->clWaitForEvents(count, events);
    return is_dead ? NVIDIAS_FAULT : status;
}

static cl_int event_time(cl_event event, cl_profiling_info name, size_t room, void *to, size_t *length) {
    cl_int status = next->clGetEventProfilingInfo(event, name, room, to, length);
    if (status || !to || !getenv("LAYER_TIMER")) return status;
    double rate = atof(getenv("LAYER_TIMER"));
    ANSWER(cl_ulong, rate ? rate * *(cl_ulong *)to : name - CL_PROFILING_COMMAND_QUEUED);
}

cl_int clGetLayerInfo(cl_layer_info name, size_t room, void *to, size_t *length) {
    if (name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
    ANSWER(cl_layer_api_version, CL_LAYER_API_VERSION_100);
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *own_count, const cl_icd_dispatch **own) {
    static const cl_icd_dispatch calls = {
        .clGetPlatformIDs = list_platforms,
        .clGetPlatformInfo = platform_info,
        .clGetDeviceIDs = list_devices,
        .clGetDeviceInfo = device_info,
        .clRetainDevice = keep_device,
        .clReleaseDevice = keep_device,
        .clCreateContext = new_context,
        .clGetContextInfo = context_info,
        .clCreateCommandQueueWithProperties = new_queue,
        .clGetCommandQueueInfo = queue_info,
        .clCreateProgramWithBinary = from_binary,
        .clBuildProgram = build,
        .clGetProgramBuildInfo = build_info,
        .clGetKernelWorkGroupInfo = group_info,
        .clGetKernelArgInfo = argument_info,
        .clEnqueueNDRangeKernel = launch,
        .clWaitForEvents = wait_for,
        .clGetEventProfilingInfo = event_time,
    };
    next = target;
    read_settings();
    *own = &calls;
    *own_count = sizeof calls / sizeof(void *);
    return CL_SUCCESS;
}

/* Without these two, the loader silently leaves the layer out. */
cl_int clInitLayerWithProperties(cl_uint count, const cl_icd_dispatch *target, cl_uint *own_count,
                                 const cl_icd_dispatch **own, const void *properties) {
    return clInitLayer(count, target, own_count, own);
}

cl_int clDeinitLayer(void) { return CL_SUCCESS; }
