/* Runs one built config in a process of its own, so that nothing it does to that process reaches another trial.
 *
 *     runner COMMAND_FD REPLY_FD LIBRARY FUNCTION [LIBRARY FUNCTION ...]
 *
 * Commands and replies are arrays of int64. runner.py is the other end.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BIND, LAUNCH, SAMPLE_WARM, SAMPLE_COLD, SET_CALLS, REPEAT };
enum { BEFORE, TIMED, AFTER, STAGES };
enum { DONE, GUARD_TOUCHED, ENDED, REFUSED };

#define MOST_ARGUMENTS 256
#define NULL_ARGUMENT (-1)
#define GUARD_BYTES ((size_t)64 << 20)
#define SAMPLE_NS 100000 /* Long enough that reading the clock does not count. */
#define CACHE_LINE 64

typedef void Loop(void **arguments, long count);

/* An array lies at `offset` in a shared file, and may have another to be restored from. */
typedef struct {
    int64_t file, file_size, offset, size, restore_file, restore_offset;
} Description;

typedef struct {
    Description is;
    char *mapping, *data, *initial;
} Argument;

static Argument arguments[MOST_ARGUMENTS];

/* A source is an array's position, NULL_ARGUMENT, or minus the offset of a value in the table. */
typedef struct {
    Loop *loop;
    int64_t count, *sources;
    void **pointers;
} Call;

static Loop **loops;
static char *table;
static Call *calls;
static long stage_starts[STAGES + 1];
static int count, replies;
static pid_t owner;
static double returned; /* A loop may leave its function's value here. Its address follows the loop's arguments. */
static void reply(int64_t kind, int64_t a, int64_t b)
{
    const int64_t message[3] = {kind, a, b};
    if (write(replies, message, sizeof message) != sizeof message)
        _exit(1);
}

static void refuse(const char *what, const char *why)
{
    fprintf(stderr, "%s: %s\n", what, why);
    reply(REFUSED, 0, 0);
    _exit(1);
}

static void receive(int commands, void *into, size_t size)
{
    for (size_t got = 0; got < size;) {
        const ssize_t more = read(commands, (char *)into + got, size - got);
        if (more > 0)
            got += more;
        else if (more == 0 || errno != EINTR)
            _exit(1);
    }
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    const char *address = info->si_addr;
    (void)context;
    for (int i = 0; i < count; i++) {
        const Argument *each = &arguments[i];
        if (each->mapping && address >= each->mapping - GUARD_BYTES
            && address < each->mapping + each->is.file_size + GUARD_BYTES) {
            reply(GUARD_TOUCHED, i, address - each->data);
            _exit(1);
        }
    }
    signal(number, SIG_DFL);
    raise(number);
}

/* A buffer is mapped `at` an address, with all its pages, so that no fault is timed. Other files are only read. */
static char *map_shared(char *at, int64_t file, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)owner, (int)file);
    const int descriptor = open(path, at ? O_RDWR : O_RDONLY);
    char *mapping = at ? mmap(at, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE | MAP_FIXED, descriptor, 0)
                       : mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (mapping == MAP_FAILED)
        refuse("a buffer cannot be mapped", strerror(errno));
    close(descriptor);
    return mapping;
}

/* Earlier mappings stay until the process ends, which is after one trial. */
static void bind_arguments(int commands, int wanted)
{
    if (wanted > MOST_ARGUMENTS)
        refuse("too many arguments", "the limit is 256");
    count = wanted;
    for (int i = 0; i < count; i++) {
        const Argument before = arguments[i];
        Argument *each = memset(&arguments[i], 0, sizeof *each);
        receive(commands, &each->is, sizeof each->is);
        if (before.mapping && before.is.file == each->is.file) { /* Another placement in the same memory. */
            each->mapping = before.mapping;
            each->initial = before.initial;
            each->data = each->mapping + each->is.offset;
            continue;
        }
        const size_t reserved = each->is.file_size + 2 * GUARD_BYTES;
        char *region = mmap(NULL, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (region == MAP_FAILED)
            refuse("guard pages cannot be mapped", strerror(errno));
        each->mapping = map_shared(region + GUARD_BYTES, each->is.file, each->is.file_size);
        each->data = each->mapping + each->is.offset;
        if (each->is.restore_file >= 0) {
            const int64_t skipped = each->is.restore_offset;
            each->initial = map_shared(NULL, each->is.restore_file, skipped + each->is.size) + skipped;
        }
    }
}

static void *allocate(size_t size)
{
    void *memory = NULL;
    if (posix_memalign(&memory, CACHE_LINE, size + 1))
        refuse("the calls cannot be kept", "out of memory");
    return memory;
}

/* The table has the number of calls, and for each its loop, its stage, its number of arguments and their sources. */
static void set_calls(int commands, size_t size)
{
    table = allocate(size);
    receive(commands, table, size);
    int64_t *word = (int64_t *)table;
    const int64_t total = *word++;
    calls = allocate(total * sizeof *calls);
    for (int64_t i = 0; i < total; i++) {
        calls[i] = (Call){loops[word[0]], word[2], word + 3, allocate((word[2] + 1) * sizeof(void *))};
        calls[i].pointers[word[2]] = &returned;
        for (int later = word[1] + 1; later <= STAGES; later++)
            stage_starts[later] = i + 1;
        word += 3 + word[2];
    }
}

static void point_to_arguments(void)
{
    for (Call *call = calls; call < calls + stage_starts[STAGES]; call++) {
        for (int i = 0; i < call->count; i++) {
            const int64_t source = call->sources[i];
            call->pointers[i] = source >= 0 ? arguments[source].data : source == NULL_ARGUMENT ? NULL : table - source;
        }
    }
}

static void run_stage(int stage, long times)
{
    const Call *first = calls + stage_starts[stage], *end = calls + stage_starts[stage + 1];
    if (end - first == 1) {
        first->loop(first->pointers, times);
        return;
    }
    while (times-- > 0)
        for (const Call *call = first; call < end; call++)
            call->loop(call->pointers, 1);
}

static int64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * (int64_t)1000000000 + time.tv_nsec;
}

static int64_t time_ns(long times)
{
    __sync_synchronize();
    const int64_t start = now_ns();
    run_stage(TIMED, times);
    return now_ns() - start;
}

static uint64_t floating_point_mode(void)
{
#if defined __x86_64__
    return __builtin_ia32_stmxcsr() & ~0x3f;
#elif defined __aarch64__
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
#else
    return fegetround();
#endif
}

static void evict(const char *data, size_t size)
{
    for (size_t at = 0; at < size + CACHE_LINE - 1; at += CACHE_LINE) {
        const char *line = data + (at < size ? at : size - 1);
#if defined __x86_64__
        /* With this prefix it is CLFLUSHOPT where the processor has that, and CLFLUSH elsewhere. */
        __asm__ volatile(".byte 0x66; clflush %0" : : "m"(*line) : "memory");
#elif defined __aarch64__
        __asm__ volatile("dc civac, %0" : : "r"(line) : "memory");
#else
        refuse("--cache cold", "only x86-64 and AArch64 can evict a buffer");
#endif
    }
#if defined __x86_64__
    __asm__ volatile("mfence" : : : "memory");
#elif defined __aarch64__
    __asm__ volatile("dsb sy" : : : "memory");
#endif
}

/* Prepares the memory, and times so many calls. A loop of no calls gives the cost of the timing itself. */
static int64_t time_prepared(long times, int cold, const fenv_t *environment)
{
    for (Argument *each = arguments; each < arguments + count; each++)
        if (each->initial)
            memcpy(each->data, each->initial, each->is.size);
    run_stage(BEFORE, 1);
    for (Argument *each = arguments; cold && each < arguments + count; each++)
        evict(each->data, each->is.size);
    time_ns(0);
    const int64_t overhead = time_ns(0);
    const int64_t elapsed = time_ns(times);
    run_stage(AFTER, 1);
    fesetenv(environment);
    return elapsed - overhead;
}

/* Times calls one by one, for when each needs preparing. */
static double sample_singly(int cold, const fenv_t *environment)
{
    const int64_t began = now_ns();
    int64_t total = 0, times = 0;
    do {
        total += time_prepared(1, cold, environment);
        times++;
    } while (now_ns() - began < SAMPLE_NS);
    return total > times ? (double)total / times : 1;
}

/* The command goes on with the number of timed calls in each cycle, and whether they are cold. */
static double repeat(int commands, int64_t cycles, const fenv_t *environment)
{
    int64_t more[2], total = 0;
    receive(commands, more, sizeof more);
    while (cycles-- > 0)
        total += time_prepared(more[0], more[1], environment);
    return total;
}

static double sample_in_loop(void)
{
    static long times = 1;
    for (;;) {
        const int64_t elapsed = time_ns(times);
        if (elapsed >= SAMPLE_NS / 2)
            return (double)elapsed / times;
        times = times * SAMPLE_NS / (elapsed + 1) + 1;
    }
}

/* `names` has a library and a function for each loop. */
static void load(char **names, int loop_count)
{
    loops = allocate(loop_count * sizeof *loops);
    for (int i = 0; i < loop_count; i++) {
        void *handle = dlopen(names[2 * i], RTLD_NOW);
        loops[i] = handle ? (Loop *)dlsym(handle, names[2 * i + 1]) : NULL;
        if (!loops[i])
            refuse("the kernel cannot be loaded", dlerror());
    }
}

static void serve(char **names, int loop_count, int commands)
{
    static char fault_stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = fault_stack, .ss_size = sizeof fault_stack}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);

    load(names, loop_count);
    fenv_t environment;
    fegetenv(&environment);
    const uint64_t mode = floating_point_mode();

    for (int singly = 0;;) {
        int64_t command[2];
        double ns = 0;
        receive(commands, command, sizeof command);
        if (command[0] == BIND) {
            bind_arguments(commands, command[1]);
            for (int i = 0; i < count; i++)
                singly |= arguments[i].initial != NULL;
            point_to_arguments();
        } else if (command[0] == SET_CALLS) {
            set_calls(commands, command[1]);
            singly |= stage_starts[TIMED] > 0 || stage_starts[AFTER] < stage_starts[STAGES];
            point_to_arguments();
        } else if (command[0] == LAUNCH) {
            run_stage(BEFORE, 1);
            ns = time_ns(1);
            run_stage(AFTER, 1);
            singly |= floating_point_mode() != mode;
        } else if (command[0] == REPEAT) {
            ns = repeat(commands, command[1], &environment);
        } else if (singly || command[0] == SAMPLE_COLD) {
            ns = sample_singly(command[0] == SAMPLE_COLD, &environment);
        } else {
            ns = sample_in_loop();
        }
        fesetenv(&environment);
        fflush(NULL);
        int64_t returned_bits;
        memcpy(&returned_bits, &returned, sizeof returned_bits);
        reply(DONE, (int64_t)(ns * 1000), returned_bits);
    }
}

/* Whatever the kernel starts stays in our process group, where it is paused and ended with the kernel.
 * The calls that would leave the group report success and do nothing. */
static void keep_in_group(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_setsid, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_setpgid, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
    };
    const struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    /* Without this flag, older Linuxes would slow the process down to mitigate speculation. */
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program);
}

static void end_group(int number)
{
    (void)number;
    kill(0, SIGKILL);
}

/* This process only watches. It says how the kernel's process ended, and takes whatever that forked with it. */
int main(int argc, char **argv)
{
    if (argc < 5)
        return 2;
    owner = getppid();
    replies = atoi(argv[2]);
    setpgid(0, 0);
    signal(SIGTERM, end_group);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != owner)
        return 1;

    const pid_t kernel = fork();
    if (kernel < 0)
        refuse("the kernel's process cannot be started", strerror(errno));
    if (kernel == 0) {
        for (int number = 1; number < NSIG; number++) /* A job started in the background has some ignored. */
            signal(number, SIG_DFL);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        keep_in_group();
        serve(argv + 3, (argc - 3) / 2, atoi(argv[1]));
    }
    int status = 0;
    while (waitpid(kernel, &status, 0) < 0 && errno == EINTR) {
    }
    reply(ENDED, status, 0);
    end_group(0);
}
