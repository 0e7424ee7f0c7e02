"""`tune check`: one config in full, or one config over many sizes."""

import os
import shlex
import textwrap
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Exit, Option

from tunefleet.cli import options
from tunefleet.cli.output import command_text, format_launch, note, say, say_fields, say_json, stdout_reserved
from tunefleet.cli.values import parse_seconds
from tunefleet.core.errors import InputError
from tunefleet.core.spelling import is_cold
from tunefleet.core.values import format_config
from tunefleet.reports.units import format_metrics, format_ms, format_rates

if TYPE_CHECKING:
    from tunefleet.inspection import CheckResult, SweepResult
    from tunefleet.workloads.model import Workload


def check(
    context: Context,
    workload: options.WorkloadName,
    config: Annotated[
        list[str] | None,
        Option(metavar="A=1,B=2", help="Values that differ from the default, or a blocking's text. Repeatable."),
    ] = None,
    index: Annotated[int | None, options.count(None, "J", "Take line J of `tune space --list`, from 0.")] = None,
    problem: options.Problem = None,
    sweep: Annotated[
        list[str] | None, Option(metavar="n=1..130", help="Check it, untimed, for each of these. Repeatable.")
    ] = None,
    seed: Annotated[int, options.count(0, "N", "The seed of the inputs, or of a sweep's first.")] = 0,
    repeats: Annotated[int, options.count(1, "K", "Fresh inputs for each size of a sweep.")] = 1,
    cache: options.Cache = "warm",
    device: options.Devices = None,
    target: Annotated[
        str | None, Option(metavar="sm_90", help="Only build it, for this GPU architecture. That needs no GPU.")
    ] = None,
    cores_per_worker: options.Cores = 1,
    timeout: options.Timeout = "10",
    build_timeout: options.BuildTimeout = "120",
    save: Annotated[str | None, Option(metavar="OUT.npz", help="Write its outputs there, right or wrong.")] = None,
    no_check: options.NoCheck = False,
    store: options.StoreName = None,
    as_json: options.Json = False,
) -> None:
    """Build, check and time one config, and show everything about it."""
    from tunefleet.devices.protocol import TimeLimits
    from tunefleet.devices.worker.single import SingleWorker
    from tunefleet.inspection import build_config, check_config, local_device, outputs_of, sweep_config, target_device
    from tunefleet.workloads.dataset import require_room
    from tunefleet.workloads.instance import Instance
    from tunefleet.workloads.problems import expand_problems, one_problem, parse_problems

    given = _config_or_index(config, index)
    limits = TimeLimits(parse_seconds(timeout, "--timeout"), parse_seconds(build_timeout, "--build-timeout"))
    loaded = _load(workload, store)
    if no_check:
        loaded = loaded.unchecked()
    values = one_problem(loaded, parse_problems(problem or []))
    swept = expand_problems(loaded, parse_problems(sweep or [], "--sweep"), values, "--sweep")
    if save and (sweep or target):
        raise InputError("--save writes the outputs of one launch, so it cannot go with --sweep or --target")
    if target is not None:
        if sweep or device:
            raise InputError("--target runs nothing, so it cannot go with --sweep or --device")
        chosen = target_device(loaded, target)
        report = _describe_build(build_config(chosen, Instance(loaded, values, chosen.facts), given, limits))
    else:
        require_room(Instance(loaded, values))  # Before the devices are probed, which takes a second.
        chosen = local_device(loaded, device or [], cores_per_worker)
        instance = Instance(loaded, values, chosen.facts, is_cold(cache))
        is_metered = bool(loaded.metered) and not sweep
        with stdout_reserved(), closing(SingleWorker(chosen, limits, note, is_metered)) as worker:
            if sweep:
                report = _describe_sweep(sweep_config(worker, instance, given, swept, seed, repeats), context)
            else:
                report = _describe_check(check_config(worker, instance, given, seed), chosen.device_class)
            if save and report["status"] in ("ok", "wrong_result"):
                _save(outputs_of(worker, instance, given, seed), save, loaded, store)
    if as_json:
        say_json(report)
    elif sweep:
        _show_sweep(report)
    else:
        _show_check(report)
    if report["status"] not in ("ok", "built"):
        raise Exit(1)


def _load(name: str, store: str | None) -> "Workload":
    """What `tune command` has tuned has no file, and is known by its name in the store."""
    from tunefleet.workloads.readers.load import load_workload

    try:
        return load_workload(name)
    except InputError:
        from tunefleet.storage.named_workloads import stored_workload
        from tunefleet.storage.store import Store

        stored = None if os.path.exists(name) else stored_workload(name, Store(store))
        if stored and stored.command:
            return stored
        raise


def _save(outputs: dict[str, Any], file: str, workload: "Workload", store: str | None) -> None:
    """The format has no name for a narrow float, so those are widened, which loses nothing."""
    import io
    import zipfile

    from tunefleet.output_files import write_output
    from tunefleet.storage.store import Store
    from tunefleet.workloads.dtypes import widened
    from tunefleet.workloads.npy_files import save_array

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:  # `np.savez` would refuse an output that is named `file`.
        for name, values in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                save_array(member, widened(values))
    note(f"Wrote {write_output(file, content.getvalue(), Store(store), workload)}")


def _config_or_index(configs: list[str] | None, index: int | None) -> str | int | None:
    if not configs:
        return index
    if index is not None:
        raise InputError("give either --config or --index")
    if len(configs) > 1 and any(text.lstrip().startswith("{") for text in configs):
        raise InputError("--config: one that is given as JSON must be the only one")
    return ",".join(configs)


def _describe_sweep(swept: "SweepResult", context: Context) -> dict[str, Any]:
    report = {"config": swept.config, "status": "ok", "passed": swept.passed, "skipped": swept.skipped, "failure": None}
    failure = swept.failure
    if failure is None:
        return report
    words = ["check", context.params["workload"], "--problem", format_config(failure.problem)]
    words += ["--seed", str(failure.seed)]
    if swept.config:
        words += ["--config", format_config(swept.config)]
    described = {
        "problem": failure.problem,
        "seed": failure.seed,
        "message": failure.result.message,
        "command": command_text([*words, *_conditions(context)], context.params["store"]),
    }
    return report | {"status": str(failure.result.status), "failure": described}


def _conditions(context: Context) -> list[str]:
    """Return the options of this command that a failure may depend on, but for those that have their defaults."""
    words = []
    for wish in context.params["device"] or ():
        words += ["--device", wish]
    for option in context.command.params:
        value = context.params[option.name or ""]
        if option.name in ("cores_per_worker", "cache", "timeout", "build_timeout") and value != option.default:
            words += [option.opts[0], str(value)]
    return words


def _show_sweep(report: dict[str, Any]) -> None:
    line = f"{format_config(report['config'])}: {report['passed']:,} size(s) passed"
    if report["skipped"]:
        line += f"; {report['skipped']:,} skipped, which the constraints rule out"
    say(line)
    if failure := report["failure"]:
        say(f"{report['status']} at {format_config(failure['problem'])} with seed {failure['seed']}")
        say(textwrap.indent(f"{failure['message']}\n{failure['command']}", "  "))


def _describe_build(built: "CheckResult") -> dict[str, Any]:
    arch = built.instance.facts.arch
    report = _describe_check(built, arch) | {"target": arch, "verified": "none"}
    if built.result.ok:
        report["status"] = "built"
    return report


def _describe_check(checked: "CheckResult", device_class: str) -> dict[str, Any]:
    from tunefleet.search.objectives import measured_in

    result = checked.result
    plan = checked.plan
    instance = checked.instance
    judge = instance.judge()
    metrics = judge.with_formulas(checked.config, result)
    return {
        "workload": instance.workload.name,
        "problem": instance.problem,
        "device": instance.facts.name,
        "device_class": device_class,
        "config": checked.config,
        "defines": {} if instance.workload.language.imports_modules else plan.defines,
        "flags": plan.flags,
        "compiler": plan.compiler,
        "launches": [launch.as_json() for launch in plan.launches],
        "status": str(result.status),
        "message": result.message,
        "verified": instance.workload.check.verified,
        "comparison": result.extra.get("comparison", []),
        "log": result.extra.get("log", ""),
        "output": result.extra.get("output", ""),
        "cpu_mhz": result.cpu_mhz,
        "compile_ms": result.compile_ms,
        "time_ms": result.time_ms,
        "samples_ms": result.samples_ms,
        "rates": instance.rates(checked.config, result.time_ms),
        "metrics": metrics,
        "unmet": judge.missed_requirement(checked.config, measured_in(result)),
        "throttle_reasons": result.extra.get("throttle_reasons", []),
        **{name: metrics.get(name) for name in ("registers", "spill_bytes", "shared_bytes")},
    }


def _show_check(report: dict[str, Any]) -> None:
    fields = {
        "workload": f"{report['workload']} {format_config(report['problem'])}",
        "device": report["device_class"],
        "config": format_config(report["config"]),
        "defines": shlex.join(f"-D{name}={value}" for name, value in report["defines"].items()),
        "compiler": report["compiler"],
        "flags": shlex.join(report["flags"]),
        "launch": "\n".join(map(format_launch, report["launches"])),
    }
    if report["compile_ms"]:
        fields["build"] = format_ms(report["compile_ms"])
    if report["log"] or report["status"] != "compile_error":
        fields["log"] = report["log"] or "(empty)"
    fields["metrics"] = format_metrics(report["metrics"])
    fields["cannot win"] = report["unmet"]
    fields["throttled"] = ", ".join(report["throttle_reasons"])
    fields["printed"] = report["output"].strip()
    if report["comparison"]:
        against = "the reference" if report["verified"] == "reference" else "the default config"
        fields["compared"] = "\n".join([f"with {against}", *report["comparison"]])
    if samples := report["samples_ms"]:
        extremes = f"from {format_ms(min(samples))} to {format_ms(max(samples))}"
        fields["time"] = f"{format_ms(report['time_ms'])}, the median of {len(samples)} {extremes}"
    if report["verified"] == "none" and report["status"] == "ok":
        fields["verified"] = "none: no output was compared"
    fields["rate"] = format_rates(report["rates"])
    fields["status"] = f"{report['status']}\n{report['message']}".strip()
    say_fields(fields)


COMMANDS = (check,)
