/* Tuned configs, written by `tune export`. This is C99 and C++. */
#ifndef TUNEFLEET_{{ prefix }}_H
#define TUNEFLEET_{{ prefix }}_H

#include <stddef.h>
#include <stdio.h>
#include <string.h>

#ifndef TUNEFLEET_HELPERS
#define TUNEFLEET_HELPERS
static inline long long tunefleet_floor_div(long long a, long long b)
{
    return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}

static inline double tunefleet_ratio(double a, double b)
{
    return a == b ? 1 : a <= 0 || b <= 0 ? 256 : a > b ? a / b : b / a;
}

static inline size_t tunefleet_round_up(size_t size, size_t unit)
{
    return unit ? (size + unit - 1) / unit * unit : size;
}
#endif

/* A C kernel is built with each parameter as a macro, which must not reach the members of the same names. */
{% for name in fields %}
#pragma push_macro("{{ name }}")
#undef {{ name }}
{% endfor %}

typedef struct {
    int exact;          /* 0 if the config was tuned for the nearest problem that it suits, and not for this one */
    const char *device; /* where it was tuned */
    struct {
{% for name, kind in fields.items() %}
        {{ kind }}{{ name }};
{% else %}
        char none;
{% endfor %}
    } config;
{% if counts_blocks %}
    char options[{{ options_size }}]; /* for the compiler, as one string */
    int option_count;
    char option[{{ most_options }}][{{ option_size }}]; /* the same one by one, as a run-time compiler takes them */
{% else %}
    char options[{{ options_size }}]; /* for the compiler, as in clBuildProgram */
{% endif %}
    const char *compiler;     /* empty unless the workload names one */
    const char *source_files; /* by their paths from the workload file */
    const char *source_text;  /* empty unless a generator gives it */
{% if entries[0].elements %}
    struct {
        size_t {{ entries[0].elements | join(", ") }};
    } elements; /* of the arrays whose size depends on the config */
{% endif %}
    int launch_count;
    struct {
        const char *function;
        int timed;           /* 0 for set-up */
        size_t repeat;       /* how often it runs, which may be 0 */
        const char *options; /* further ones, for a build of its own */
        unsigned dimensions;
{% if counts_blocks %}
        size_t global[3], local[3]; /* in threads */
        size_t grid[3], block[3];   /* 1 on the axes that are not used */
        size_t shared_bytes;        /* of dynamic shared memory */
{% else %}
        size_t global[3], local[3]; /* local[0] is 0 where the driver should choose */
{% endif %}
    } launches[{{ most_launches }}];
} {{ prefix }}_choice;

/* Fills in `choice` and returns 1, or returns 0 if nothing that was tuned suits this device and problem.
 * `device` is the name that {{ "the driver" if counts_blocks else "CL_DEVICE_NAME" }} gives, or a device class, or NULL for any. */
static inline int {{ prefix }}_choose(const char *device, {% for name, kind in problem.items() %}{{ kind }}problem_{{ name }}, {% endfor %}{{ prefix }}_choice *choice)
{
    double distance, nearest = 0;
{% for entry in entries %}

    distance = {{ (entry.distance or ["1"]) | join(" * ") }};
    if ((!nearest || distance < nearest)
        && (!device{% for name in entry.names %} || !strcmp(device, {{ name }}){% endfor %}){% for each in entry.holds %}

        && {{ each }}{% endfor %}) {
        nearest = distance;
        memset(choice, 0, sizeof *choice);
        choice->exact = {{ "distance == 1" if entry.won else "0" }};
        choice->device = {{ entry.names[0] }};
{% for name, value in entry.config.items() %}
        choice->config.{{ name }} = {{ value }};
{% endfor %}
        snprintf(choice->options, sizeof choice->options, {{ entry.options }} "%s", {% for each in entry.option_values %}{{ each }}, {% endfor %}"");
{% if counts_blocks %}
        choice->option_count = {{ entry.option_list | length }};
{% for option in entry.option_list %}
        snprintf(choice->option[{{ loop.index0 }}], sizeof choice->option[0], {{ option.printf_arguments }});
{% endfor %}
{% endif %}
{% for name, text in entry.texts.items() %}
        choice->{{ name }} = {{ text }};
{% endfor %}
{% for name, count in entry.elements.items() %}
        choice->elements.{{ name }} = {{ count }};
{% endfor %}
        choice->launch_count = {{ entry.launches | length }};
{% for launch in entry.launches %}
{% set it = "choice->launches[%d]" % loop.index0 %}
        {{ it }}.function = {{ launch.function }};
        {{ it }}.timed = {{ launch.timed }};
        {{ it }}.repeat = {{ launch.repeat }};
        {{ it }}.options = {{ launch.options }};
        {{ it }}.dimensions = {{ launch.global | length }};
{% for size in launch.local %}
        {{ it }}.local[{{ loop.index0 }}] = {{ size }};
{% endfor %}
{% for size in launch.global %}
        {{ it }}.global[{{ loop.index0 }}] = tunefleet_round_up({{ size }}, {{ it }}.local[{{ loop.index0 }}]);
{% endfor %}
{% if counts_blocks %}
{% for axis in range(3) %}
{% if axis < launch.global | length %}
        {{ it }}.block[{{ axis }}] = {{ it }}.local[{{ axis }}];
        {{ it }}.grid[{{ axis }}] = {{ it }}.global[{{ axis }}] / {{ it }}.local[{{ axis }}];
{% else %}
        {{ it }}.grid[{{ axis }}] = {{ it }}.block[{{ axis }}] = 1;
{% endif %}
{% endfor %}
        {{ it }}.shared_bytes = {{ launch.shared_bytes }};
{% endif %}
{% endfor %}
    }
{% endfor %}
    return nearest != 0;
}

{% for name in fields %}
#pragma pop_macro("{{ name }}")
{% endfor %}

#endif
