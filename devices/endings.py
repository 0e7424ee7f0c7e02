"""Words for the ways in which a kernel's process ends."""

import signal

from tunefleet.devices.watch import Step
from tunefleet.search.trials import Result, Status


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"died of {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    except ValueError:
        return f"died of signal {-code}"


def overdue_result(step: Step, limit_s: float) -> Result:
    if step is Step.RACE:
        return Result(
            Status.PRUNED,
            f"stopped after {limit_s:.3g} s, as far slower than the best",
            extra={"stopped_after_s": limit_s},
        )
    if step is Step.BUILD:
        message = f"the build took more than {limit_s:g} s (--build-timeout)"
        return Result(Status.TIMEOUT, message, extra={"build_timeout_s": limit_s})
    return Result(Status.TIMEOUT, f"a launch took more than {limit_s:g} s (--timeout)", extra={"timeout_s": limit_s})
