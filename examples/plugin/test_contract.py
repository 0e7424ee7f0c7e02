"""Run with `pytest` once the package is installed."""

from tunefleet import testing

LINES = {
    "GOOD": "y[:] = 2 * x",
    "ALSO_GOOD": "y[:] = x + x",
    "FIRST_HALF": "y[: n // 2] = 2 * x[: n // 2]",
    "SECOND_HALF": "y[n // 2 :] = 2 * x[n // 2 :]",
    "NOTHING": "pass",
    "PAST_THE_END": "y[:] = 2 * x; ctypes.memset(y.ctypes.data + y.nbytes, 0, 4)",
    "BEFORE_THE_START": "y[:] = 2 * x; ctypes.memset(y.ctypes.data - 4, 0, 4)",
    "CHANGES_INPUT": "y[:] = 2 * x; x[3] = 7",
    "DOUBLES": "y *= 2",
    "LATE": "again = y[0] == 2 * x[0]; y[:] = 2 * x; x[3] += again",
    "SYNTAX": "y[0] = = 1",
    "NULL_WRITE": "ctypes.memset(0, 1, 4)",
    "ENDLESS": "while True: pass",
}


class TestFormula(testing.Contract):
    name = "formula"

    def source(self, language, names):
        return "\n".join(["run:", "import ctypes", *(f"[V={name}] {LINES[name]}" for name in names)])
