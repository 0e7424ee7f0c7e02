"""Commands about the machine: what can run on it, and what is wrong with it."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from tunefleet.cli import options
from tunefleet.cli.output import note, say, say_json, say_table

if TYPE_CHECKING:
    from tunefleet.devices.device import Device, Node


def devices(address: options.Address = None, as_json: options.Json = False) -> None:
    """List the devices that can run kernels."""
    from tunefleet.cluster.pool.left_out import why_left_out_by_language
    from tunefleet.nodes import list_nodes
    from tunefleet.workloads.languages import BUILT_IN

    nodes, unusable = list_nodes(address)
    for fault in unusable:
        note(f"warning: {fault}")
    for sentence in why_left_out_by_language(nodes):
        note(f"warning: {sentence}")
    listed = []
    for node in nodes:
        listed += [_describe(node, views) for views in _working_devices(node)]
    if as_json:
        say_json(listed)
        return
    _show_devices(listed)
    working = {language for device in listed for language in device["languages"]}
    for language in BUILT_IN.values():
        if language.comes_installed and language.name not in working:
            say(f"No {language.title} device works; `tune doctor` says why. {language.install_hint}")


def _working_devices(node: "Node") -> list[list["Device"]]:
    """Return, for each row to show, the device as each of its languages sees it. Only a GPU's are put together."""
    rows: dict[object, list[Device]] = {}
    for device in node.devices:
        if not device.fault and not device.spare:
            key = device if device.on_cores else device.uid
            rows.setdefault(key, []).append(device)
    return list(rows.values())


def _describe(node: "Node", views: list["Device"]) -> dict[str, Any]:
    """The facts are the first language's, but for those that only another one knows."""
    from tunefleet.workloads.languages import borrowers_of

    device = views[0]
    languages = [view.language for view in views]
    described = vars(device.facts) | {
        "arch": max(view.facts.arch for view in views),
        "warp_size": max(view.facts.warp_size for view in views),
        "node": node.name,
        "language": device.language,
        "languages": [*languages, *borrowers_of(languages)],
        "driver": device.driver,
        "drivers": {view.language: view.driver for view in views},
        "labels": node.labels,
        "workers": 1,
        "device_class": device.with_cores(1).device_class,
        "device_classes": {view.language: view.with_cores(1).device_class for view in views},
    }
    if device.on_cores:
        described |= {"workers": node.cores, "compute_units": node.cores}
    return described


def _show_devices(listed: list[dict[str, Any]]) -> None:
    rows = list(map(_cells, listed))
    columns = ["node", "language", "kind", "name", "arch", "driver", "workers", "labels"]
    for optional in ("arch", "labels"):
        if not any(row[optional] for row in rows):
            columns.remove(optional)
    say_table(columns, [[row[name] for name in columns] for row in rows])


def _cells(device: dict[str, Any]) -> dict[str, Any]:
    labels = [f"{key}={value}" for key, value in device["labels"].items() if key != "ray.io/node-id"]
    return device | {
        "language": ",".join(device["languages"]),
        "driver": "; ".join(device["drivers"].values()),
        "labels": ",".join(labels),
    }


def doctor(
    fix: Annotated[bool, Option("--fix", help="Put tunefleet's `tune` script back if Ray's has replaced it.")] = False,
    no_ray: Annotated[bool, Option("--no-ray", help="Do not try to start Ray.")] = False,
    as_json: options.Json = False,
) -> None:
    """Build and launch a kernel on each device, start Ray, and say how to mend what is wrong."""
    from tunefleet.diagnosis import diagnose

    findings = []
    for finding in diagnose(fix, ray=not no_ray):
        findings.append(finding)
        if not as_json:
            say(f"{finding.level:<8}{finding.subject}: {finding.detail}")
            if finding.mend and finding.level != "note":
                say(f"{'':8}{finding.mend}")
    healthy = all(finding.level != "error" for finding in findings)
    if as_json:
        say_json({"ok": healthy, "findings": [asdict(finding) for finding in findings]})
    if not healthy:
        raise Exit(1)


COMMANDS = (devices, doctor)
