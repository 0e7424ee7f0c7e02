"""Writes C workloads whose arguments and checks are given as TOML. The parameter `V` chooses among named bodies."""

import json
from pathlib import Path

from kernels import EACH

N = '{ name = "n", type = "int", value = "n" }'
X = '{ name = "x", type = "float", shape = ["n"] }'
Y = '{ name = "y", type = "float", shape = ["n"], access = "out" }'
TWICE = f"{EACH} y[i] = 2 * x[i];"


def write_form(bodies, arguments=(X, Y), formals="float *x, float *y", *, code="", tables="", head="", space=""):
    """Write it in the current folder. `n` is the first argument, and `code` goes into code.py."""
    lines = [head, *(f"#define {name} {number}" for number, name in enumerate(bodies, 1))]
    lines.append(f"void run(int n, {formals}) {{")
    lines += [f"#if V == {name}\n{body}\n#endif" for name, body in bodies.items()]
    Path("form.c").write_text("\n".join([*lines, "}\n"]))
    if code:
        Path("code.py").write_text(f"import numpy as np\n{code}\n")
    Path("form.toml").write_text(f"""
arguments = [{", ".join([N, *arguments])}]
kernel = {{ source = "form.c", function = "run", flags = ["-O0"] }}
problem = {{ n = 100 }}
{tables}
[space.parameters]
V = {json.dumps(list(bodies))}
{space}
""")
    return Path("form.toml")
