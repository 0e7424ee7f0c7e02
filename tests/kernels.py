"""Small workloads whose parameter `V` chooses among named kernel bodies, most of them faulty on purpose.

A body is plain C that handles the whole array, so it is the same in every language.
It sees `n`, the input `x` and the output `y`. `GLOBAL` is the address space of both.
"""

import json
import textwrap
from contextlib import closing
from pathlib import Path

import gpus

from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.storage.store import Store
from tunefleet.testing.faulty_workload import write_faulty_workload
from tunefleet.workloads.dataset import Draw
from tunefleet.workloads.languages import BUILT_IN

LANGUAGES = ["opencl", "c", "cuda"]
"""One for each back end. The other languages run only the contract and their own tests."""

EACH = "for (int i = 0; i < n; i++)"
GOOD = f"{EACH} y[i] = 2 * x[i];"
DOUBLES = f"{EACH} y[i] *= 2;"
LATE = f"int again = y[0] == 2 * x[0]; {GOOD} if (again) x[3] = 7;"
BODIES = {
    "GOOD": GOOD,
    "ALSO_GOOD": f"{EACH} y[i] = x[i] + x[i];",
    "SYNTAX": "y[0] = = 1;",
    # The address comes from `n`, so that the compiler cannot see that the write is invalid and drop it.
    "NULL_WRITE": "*(volatile GLOBAL float *)(size_t)(n >> 30) = 1;",
    "ENDLESS": "while (n) *(volatile GLOBAL float *)y = 1;",
    "FIRST_HALF": "for (int i = 0; i < n / 2; i++) y[i] = 2 * x[i];",
    "SECOND_HALF": "for (int i = n / 2; i < n; i++) y[i] = 2 * x[i];",
    "NOTHING": "",
    "PAST_THE_END": f"{GOOD} y[n] = 0;",
    "BEFORE_THE_START": f"{GOOD} y[-1] = 0;",
    "CHANGES_INPUT": f"{GOOD} x[3] = 7;",
}

PYTHON_BODIES = {
    GOOD: "y[:] = 2 * x",
    BODIES["ALSO_GOOD"]: "y[:] = x + x",
    BODIES["SYNTAX"]: 'raise SyntaxError("y[0] = = 1;")',
    BODIES["NULL_WRITE"]: "ctypes.memset(0, 1, 4)",
    BODIES["ENDLESS"]: "y[:] = 2 * x; calls.append(1)\nwhile len(calls) > 1: pass",  # The first call is its build.
    BODIES["FIRST_HALF"]: "y[: n // 2] = 2 * x[: n // 2]",
    BODIES["SECOND_HALF"]: "y[n // 2 :] = 2 * x[n // 2 :]",
    "": "pass",
    BODIES["PAST_THE_END"]: "y[:] = 2 * x; ctypes.memset(y.ctypes.data + 4 * n, 0, 4)",
    BODIES["BEFORE_THE_START"]: "y[:] = 2 * x; ctypes.memset(y.ctypes.data - 4, 0, 4)",
    BODIES["CHANGES_INPUT"]: "y[:] = 2 * x; x[3] = 7",
    DOUBLES: "y *= 2",
    LATE: "again = y[0] == 2 * x[0]; y[:] = 2 * x\nif again: x[3] = 7",
}
"""The same faults in Python. Any other body is taken to be Python already."""

_FILES = {name: f"kernel{language.suffixes[0]}" for name, language in BUILT_IN.items()}
_FILES["command"] = "kernel.c"
_GPU_HEAD = "#define GLOBAL\n__global__"
_HEADS = {
    "opencl": "#define GLOBAL __global\n__kernel",
    **dict.fromkeys(["c", "c++", "command"], "#include <stddef.h>\n#define GLOBAL\n"),
}


def head_of(language):
    """Return what stands before a kernel's `void`."""
    return _HEADS.get(language, _GPU_HEAD)


def status_of_a_null_write(language):
    """A GPU says that an access was bad. On a CPU, the process just dies."""
    return "memory_error" if gpus.needs_a_gpu(language) else "crashed"


def _c_source(bodies, language):
    lines = [f"#define {name} {number}" for number, name in enumerate(bodies, 1)]
    lines.append(f"{head_of(language)} void run(int n, GLOBAL float *x, GLOBAL float *y) {{")
    lines += [f"#if V == {name}\n{body}\n#endif" for name, body in bodies.items()]
    return "\n".join([*lines, "}\n"])


def _python_source(bodies):
    lines = ["import ctypes", "calls = []", "def run(n, x, y, V):"]
    for name, body in bodies.items():
        lines += [f"    if V == {name!r}:", textwrap.indent(PYTHON_BODIES.get(body, body), 8 * " ")]
    return "\n".join([*lines, ""])


def _write_command(folder, bodies):
    """A program calls the kernel, and says whether it was right."""
    (folder / "main.c").write_text("""
        #include <stdio.h>
        #include "kernel.c"
        int main(void) {
            static float x[1000], y[1000];
            int wrong = 0;
            for (int i = 0; i < 1000; i++) x[i] = i + 1;
            run(1000, x, y);
            for (int i = 0; i < 1000; i++) wrong += y[i] != 2 * x[i];
            printf("%d wrong", wrong);
        }""")
    path = folder / "faulty.toml"
    path.write_text(f"""
space.parameters.V = {json.dumps(list(bodies))}
[command]
files = ["*.c"]
build = ["cc", "-DV={{V}}", "main.c", "-o", "run"]
run = ["./run"]
expect = "^0 wrong"
""")
    return path


def write_workload(folder, bodies, language="opencl", **options):
    """Write a workload and return its file. The first body is the default config.

    `bodies` has names from BODIES, or maps names to bodies. `options` are those of `write_faulty_workload`.
    """
    bodies = bodies if isinstance(bodies, dict) else {name: BODIES[name] for name in bodies}
    source = _python_source(bodies) if language == "python" else _c_source(bodies, language)
    if language != "command":
        return write_faulty_workload(Path(folder), language, source, bodies, **options)
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "kernel.c").write_text(source)
    return _write_command(Path(folder), bodies)


def line_of(workload_file, text, language="opencl"):
    """Return `file:line` of the kernel's line that holds this text."""
    lines = (workload_file.parent / _FILES[language]).read_text().splitlines()
    return f"{_FILES[language]}:{next(number for number, line in enumerate(lines, 1) if text in line)}"


def searched(store, job):
    """Return a job's search trials by their `V`."""
    rows = Store(store).rows("trials", job=job, phase="search")
    by_name = {json.loads(row["config"])["V"]: row for row in rows}
    assert len(by_name) == len(rows), "a config was tried twice"
    return by_name


def dataset_of(instance, seed):
    with closing(DataMaker(instance.workload, 60)) as maker:
        return maker.make(Draw(instance.problem, seed)).result()
