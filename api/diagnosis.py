"""What is wrong with an installation, and how to mend it."""

import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from queue import Empty

from tunefleet.cluster.ray_transport import RayTransport
from tunefleet.cluster.transport import survey
from tunefleet.devices.c_device import INSTALL_COMPILER
from tunefleet.devices.device import Device
from tunefleet.devices.probing import INSTALL_POCL, probe
from tunefleet.devices.worker_messages import Ready, Slot, Waiting
from tunefleet.search.errors import TuneError

_WITHOUT_RAY = "--no-ray runs a job without Ray."


@dataclass(frozen=True)
class Finding:
    """`level` is ok, warning or error."""

    subject: str
    level: str
    detail: str
    mend: str = ""


def diagnose(fix: bool, ray: bool) -> Iterator[Finding]:
    yield _command(fix)
    try:
        node = probe(prove_spares=True)
    except TuneError as error:
        yield Finding("devices", "error", str(error))
        return
    working = [device for device in node.devices if device.language == "opencl" and not device.fault]
    for device in node.devices:
        yield _device(device, bool(working))
    if not working:
        linker = "" if shutil.which("ld") else " PoCL also needs the linker `ld`, from the package binutils."
        yield Finding("OpenCL", "error", "no device works", INSTALL_POCL + linker)
    elif ray:
        yield _ray(working[0])


def _device(device: Device, another_works: bool) -> Finding:
    subject = f"{device.facts.name} ({device.driver})"
    if not device.fault:
        spare = "; used only when --device names it" if device.spare else ""
        return Finding(subject, "ok", f"built and launched a test kernel{spare}")
    if device.language == "c":
        return Finding(subject, "warning", f"C kernels cannot be built: {device.fault}", INSTALL_COMPILER)
    finding = Finding(subject, "error", device.fault)
    if "unknown target CPU" in device.fault:
        finding = replace(finding, detail="this driver does not know this processor")
    return replace(finding, level="warning", mend="Nothing to do: jobs leave it out.") if another_works else finding


def _ray(device: Device) -> Finding:
    with closing(RayTransport(())) as transport:
        survey(transport)
        transport.start(Slot("doctor", "doctor", "local", (device.with_cores(1),)))
        try:
            news = transport.news.get(timeout=90)
        except Empty:
            return Finding("Ray", "error", "no actor started within 90 s", _WITHOUT_RAY)
    if isinstance(news, Ready | Waiting):
        return Finding("Ray", "ok", f"version {version('ray')} started an actor on loopback")
    cause = getattr(news, "reason", None) or getattr(news, "error", "")
    return Finding("Ray", "error", str(cause), _WITHOUT_RAY)


def _command(fix: bool) -> Finding:
    """Ray installs a script named `tune` too, and whichever package is installed last wins."""
    folders = [Path(sys.argv[0]).resolve().parent, Path(sysconfig.get_path("scripts"))]
    ours = next((folder / "tunefleet" for folder in folders if (folder / "tunefleet").is_file()), None)
    if ours is None:
        return Finding("tune", "warning", "no script is installed", "Run `python -m tunefleet` in its place.")
    tune = ours.with_name("tune")
    if tune.is_file() and b"tunefleet.__main__" in tune.read_bytes():
        found = shutil.which("tune")
        if found and Path(found).resolve() != tune.resolve() and b"ray.tune" in Path(found).read_bytes()[:4096]:
            return Finding("tune", "warning", f"{found} is Ray's, and first on PATH", f"Put {tune.parent} before it.")
        return Finding("tune", "ok", f"{tune} is tunefleet's")
    if not fix:
        return Finding(
            "tune", "error", f"{tune} is missing or is Ray's script of that name", "Run `tunefleet doctor --fix`."
        )
    try:
        tune.unlink(missing_ok=True)
        shutil.copy(ours, tune)
    except OSError as error:
        return Finding("tune", "error", f"{tune} cannot be replaced: {error.strerror}", "Run `tunefleet` in its place.")
    return Finding("tune", "ok", f"{tune} is tunefleet's again")
