/* Runs one built C kernel in a process of its own, so that nothing it does to that process reaches another trial.
 *
 *     runner LIBRARY FUNCTION COMMAND_FD REPLY_FD
 *
 * Commands and replies are arrays of int64. c_runner.py is the other end.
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

enum { BIND, LAUNCH, SAMPLE_WARM, SAMPLE_COLD };
enum { DONE, GUARD_TOUCHED, ENDED, REFUSED };

#define MOST_ARGUMENTS 256
#define GUARD_BYTES ((size_t)64 << 20)
#define SAMPLE_NS 100000 /* Long enough that reading the clock does not count. */
#define CACHE_LINE 64

typedef void Loop(void **arguments, long count);

/* A scalar has only `value`. An array lies at `offset` in a shared file, and may have another to be restored from. */
typedef struct {
    int64_t file, file_size, offset, size, restore_file, restore_offset, value[2];
} Description;

typedef struct {
    Description is;
    char *mapping, *data, *initial;
} Argument;

static Argument arguments[MOST_ARGUMENTS];
static void *pointers[MOST_ARGUMENTS];
static int count, replies;
static pid_t owner;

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
        pointers[i] = each->is.value;
        if (each->is.file < 0)
            continue;
        if (before.mapping && before.is.file == each->is.file) { /* Another placement in the same memory. */
            each->mapping = before.mapping;
            each->initial = before.initial;
            pointers[i] = each->data = each->mapping + each->is.offset;
            continue;
        }
        const size_t reserved = each->is.file_size + 2 * GUARD_BYTES;
        char *region = mmap(NULL, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (region == MAP_FAILED)
            refuse("guard pages cannot be mapped", strerror(errno));
        each->mapping = map_shared(region + GUARD_BYTES, each->is.file, each->is.file_size);
        pointers[i] = each->data = each->mapping + each->is.offset;
        if (each->is.restore_file >= 0) {
            const int64_t skipped = each->is.restore_offset;
            each->initial = map_shared(NULL, each->is.restore_file, skipped + each->is.size) + skipped;
        }
    }
}

static int64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * (int64_t)1000000000 + time.tv_nsec;
}

static int64_t time_ns(Loop *loop, long calls)
{
    __sync_synchronize();
    const int64_t start = now_ns();
    loop(pointers, calls);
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

/* Times calls one by one, for when each needs preparing. A loop of no calls gives the cost of the timing itself. */
static double sample_singly(Loop *loop, int cold, const fenv_t *environment)
{
    const int64_t began = now_ns();
    int64_t total = 0, calls = 0;
    do {
        for (Argument *each = arguments; each < arguments + count; each++) {
            if (each->initial)
                memcpy(each->data, each->initial, each->is.size);
            if (cold && each->data)
                evict(each->data, each->is.size);
        }
        time_ns(loop, 0);
        total -= time_ns(loop, 0);
        total += time_ns(loop, 1);
        calls++;
        fesetenv(environment);
    } while (now_ns() - began < SAMPLE_NS);
    return total > calls ? (double)total / calls : 1;
}

static double sample_in_loop(Loop *loop)
{
    static long calls = 1;
    for (;;) {
        const int64_t elapsed = time_ns(loop, calls);
        if (elapsed >= SAMPLE_NS / 2)
            return (double)elapsed / calls;
        calls = calls * SAMPLE_NS / (elapsed + 1) + 1;
    }
}

static void serve(const char *library, const char *function, int commands)
{
    static char fault_stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = fault_stack, .ss_size = sizeof fault_stack}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);

    void *handle = dlopen(library, RTLD_NOW);
    Loop *loop = handle ? (Loop *)dlsym(handle, function) : NULL;
    if (!loop)
        refuse("the kernel cannot be loaded", dlerror());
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
        } else if (command[0] == LAUNCH) {
            ns = time_ns(loop, 1);
            singly |= floating_point_mode() != mode;
        } else if (singly || command[0] == SAMPLE_COLD) {
            ns = sample_singly(loop, command[0] == SAMPLE_COLD, &environment);
        } else {
            ns = sample_in_loop(loop);
        }
        fesetenv(&environment);
        fflush(NULL);
        reply(DONE, (int64_t)(ns * 1000), 0);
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
    if (argc != 5)
        return 2;
    owner = getppid();
    replies = atoi(argv[4]);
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
        serve(argv[1], argv[2], atoi(argv[3]));
    }
    int status = 0;
    while (waitpid(kernel, &status, 0) < 0 && errno == EINTR) {
    }
    reply(ENDED, status, 0);
    end_group(0);
}
