#include "driver/settings.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace standin::settings {
namespace {

constexpr u64 MOST_GPUS = 16;
constexpr u64 DEFAULT_MEMORY_MB = 1024;
constexpr u64 FOR_EVER = ~0ull;

// A test with a misspelt setting must not pass as if it had none.
[[noreturn]] void refuse_setting(const char *name, const char *expected) {
    std::fprintf(stderr, "standin: %s=%s: expected %s\n", name, std::getenv(name), expected);
    _exit(2);
}

std::string_view text_of(const char *name) {
    const char *text = std::getenv(name);
    return text ? text : "";
}

bool is_whole_number(std::string_view text) {
    return !text.empty() && text.find_first_not_of("0123456789") == text.npos;
}

u64 number_of(const char *name, u64 otherwise) {
    std::string_view text = text_of(name);
    if (text.empty()) return otherwise;
    if (!is_whole_number(text)) refuse_setting(name, "a whole number");
    return std::strtoull(text.data(), nullptr, 10);
}

}  // namespace

int gpu_count() {
    u64 count = number_of("STANDIN_GPUS", 1);
    if (count > MOST_GPUS) refuse_setting("STANDIN_GPUS", "at most 16");
    return count;
}

size_t memory_bytes() { return number_of("STANDIN_MEMORY_MB", DEFAULT_MEMORY_MB) << 20; }

u64 host_delay_ns() { return number_of("STANDIN_HOST_DELAY_US", 0) * 1000; }

Throttle throttle() {
    constexpr std::string_view PASSING = "thermal:";
    std::string_view text = text_of("STANDIN_THROTTLE");
    if (text.empty()) return {};
    if (text == "power") return {Throttle::power, FOR_EVER};
    if (text == "thermal") return {Throttle::thermal, FOR_EVER};
    if (!text.starts_with(PASSING) || !is_whole_number(text.substr(PASSING.size()))) {
        refuse_setting("STANDIN_THROTTLE", "thermal:N, thermal or power");
    }
    return {Throttle::thermal, std::strtoull(text.data() + PASSING.size(), nullptr, 10)};
}

Meter meter() {
    std::string_view text = text_of("STANDIN_METER");
    if (text.empty()) return Meter::works;
    if (text == "none") return Meter::none;
    if (text == "denied") return Meter::denied;
    if (text != "mig") refuse_setting("STANDIN_METER", "none, denied or mig");
    return Meter::mig;
}

std::vector<unsigned> further_users() {
    std::string_view path = text_of("STANDIN_STRANGER");
    if (path.empty() || access(path.data(), F_OK)) return {};
    return {1};
}

unsigned pid_offset() { return number_of("STANDIN_PID_OFFSET", 0); }

void trace(const char *call) {
    if (std::getenv("STANDIN_TRACE")) std::fprintf(stderr, "standin: %s\n", call);
}

// The file is opened for each line, so that the lines of several processes stay whole and a kill loses none.
void log_event(const char *event, const std::string &details) {
    std::string_view path = text_of("STANDIN_LOG");
    if (path.empty()) return;
    std::FILE *file = std::fopen(path.data(), "a");
    if (!file) refuse_setting("STANDIN_LOG", "a file that can be written");
    std::fprintf(file, "%s %d %s\n", event, getpid(), details.c_str());
    std::fclose(file);
}

}  // namespace standin::settings
