// The environment variables with which tests steer the stand-in. README.md describes them.
#pragma once
#include <string>
#include <vector>
#include "device/values.h"

namespace standin::settings {

int gpu_count();
size_t memory_bytes();
u64 host_delay_ns();

struct Throttle {
    enum { none, thermal, power } reason = none;
    u64 readings = 0;  // For how many readings of the clock it lasts.
};
Throttle throttle();

enum class Meter { works, none, denied, mig };
Meter meter();

// The other processes on the card, and how far this one's number there is from its own.
std::vector<unsigned> further_users();
unsigned pid_offset();

void trace(const char *call);
void log_event(const char *event, const std::string &details);

}  // namespace standin::settings
