"""Writes a polynomial's evaluation as straight C. Run as a program, it writes the files in family/."""

from pathlib import Path


def horner(terms, x):
    if len(terms) == 1:
        return terms[0]
    return f"({terms[0]} + {x} * {horner(terms[1:], x)})"


def even_and_odd(terms, x):
    """Two chains of half the length, which a processor can run side by side."""
    square = f"({x} * {x})"
    return f"({horner(terms[::2], square)} + {x} * {horner(terms[1::2], square)})"


def source(SCHEME, UNROLL, degree):
    scheme = {"horner": horner, "split": even_and_odd}[SCHEME]
    terms = [f"c[{power}]" for power in range(degree + 1)]
    unrolled = [f"        y[i + {lane}] = {scheme(terms, f'x[i + {lane}]')};" for lane in range(UNROLL)]
    lines = [
        f"void poly_{SCHEME}_u{UNROLL}(int n, const float *restrict c, const float *restrict x, float *restrict y)",
        "{",
        "    int i = 0;",
        f"    for (; i + {UNROLL} <= n; i += {UNROLL}) {{",
        *unrolled,
        "    }",
        "    for (; i < n; i++)",
        f"        y[i] = {scheme(terms, 'x[i]')};",
        "}",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for name, unroll in [("horner", 1), ("horner", 4), ("split", 2)]:
        Path(__file__).with_name("family").joinpath(f"poly-{name}-u{unroll}.c").write_text(source(name, unroll, 3))
