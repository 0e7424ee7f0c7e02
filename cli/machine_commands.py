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
    from tunefleet.nodes import list_nodes
    from tunefleet.workloads.languages import BUILT_IN

    nodes, unusable = list_nodes(address)
    for fault in unusable:
        note(f"warning: node {fault.node} is left out: {fault.reason}")
    listed = []
    for node in nodes:
        listed += [_describe(node, device) for device in node.devices if not device.fault and not device.spare]
    if as_json:
        say_json(listed)
        return
    _show_devices(listed)
    working = {device["language"] for device in listed}
    for language in BUILT_IN.values():
        if language.comes_installed and language.name not in working:
            say(f"No {language.title} device works; `tune doctor` says why. {language.install_hint}")


def _describe(node: "Node", device: "Device") -> dict[str, Any]:
    described = vars(device.facts) | {
        "node": node.name,
        "language": device.language,
        "driver": device.driver,
        "labels": node.labels,
        "workers": 1,
        "device_class": device.with_cores(1).device_class,
    }
    if device.on_cores:
        described |= {"workers": node.cores, "compute_units": node.cores}
    return described


def _show_devices(listed: list[dict[str, Any]]) -> None:
    columns = ["node", "language", "kind", "name", "driver", "workers"]
    rows = []
    for device in listed:
        labels = [f"{key}={value}" for key, value in device["labels"].items() if key != "ray.io/node-id"]
        cells = [device[name] for name in columns]
        rows.append([*cells, ",".join(labels)])
    labels_heading = "labels" if any(row[-1] for row in rows) else ""
    say_table([*columns, labels_heading], rows)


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
            if finding.mend:
                say(f"{'':8}{finding.mend}")
    healthy = all(finding.level != "error" for finding in findings)
    if as_json:
        say_json({"ok": healthy, "findings": [asdict(finding) for finding in findings]})
    if not healthy:
        raise Exit(1)


COMMANDS = (devices, doctor)
