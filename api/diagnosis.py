"""What is wrong with an installation, and how to mend it."""

import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from queue import Empty

from tunefleet.cluster.pool.transport import Surveyed
from tunefleet.cluster.ray.transport import RayTransport
from tunefleet.core.errors import TuneError
from tunefleet.devices.device import NO_DRIVER, Device
from tunefleet.devices.worker.messages import Ready, Waiting, WorkerSpec
from tunefleet.devices.worker.probe import probe
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.languages import all_languages

_WITHOUT_RAY = "--no-ray runs a job without Ray."
_RAY_IMPORT = re.compile(r"from ray\.tune\.(cli\.)?scripts import cli")
# The lines that pip, uv and conda put around a script's import. The last three start Python from a long path.
_LAUNCHER_LINE = re.compile(
    r"""(#!.*|# -\*- coding.*|import (re|sys)|if __name__ == .__main__.:|sys\.exit\(\w+\(\)\)"""
    r"""|(el)?if sys\.argv\[0\]\.endswith\(.*|sys\.argv\[0\] = .*|'{3}exec' .*|' '{3}|'{3})?"""
)


@dataclass(frozen=True)
class Finding:
    """`level` is ok, note, warning or error. A note tells of something that most machines do without."""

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
    for language in all_languages():
        yield from _language(language, [device for device in node.devices if device.language == language.name])
    working = [device for device in node.devices if not device.fault]
    if ray and working:
        yield _ray(min(working, key=lambda device: device.untried))


def _language(language: Language, devices: Sequence[Device]) -> Iterator[Finding]:
    any_works = any(not device.fault for device in devices)
    lacks_a_gpu = language.usual_facts.get("kind") == "gpu" and all(device.uid == NO_DRIVER for device in devices)
    if lacks_a_gpu or (language.is_seldom_installed and not any_works):
        yield _absent(language, devices)
        return
    for device in devices:
        yield _device(language, device, any_works)
    if not any_works:
        level = "error" if language.comes_installed else "warning"
        yield Finding(language.title, level, "no device works", language.install_hint)


def _absent(language: Language, devices: Sequence[Device]) -> Finding:
    cause = devices[0].fault if devices else "its driver lists no GPU"
    cause = cause.strip().partition("\n")[0].removesuffix(".")
    detail = f"{cause}. Only {language.suffixes[0]} kernels need it."
    return Finding(language.title, "note", detail, language.install_hint)


def _device(language: Language, device: Device, another_works: bool) -> Finding:
    subject = f"{device.facts.name} ({device.driver})"
    if language.is_host_code or not device.on_cores:  # Several languages may reach one device.
        subject = f"{language.title} on {subject}"
    if device.untried:
        return Finding(subject, "note", "another process is using it, so no test kernel was launched")
    if not device.fault:
        spare = "; used only when --device names it" if device.spare else ""
        return Finding(subject, "ok", f"built and launched a test kernel{spare}")
    detail = device.fault
    if "unknown target CPU" in detail:
        detail = "this driver does not know this processor"
    mend = ""
    if another_works and device.on_cores:
        mend = "Nothing to do: jobs leave it out."
    elif another_works:
        mend = "Jobs leave it out until its driver is mended."
    return Finding(subject, "warning", detail, mend)


def _ray(device: Device) -> Finding:
    try:
        transport = RayTransport(())
    except TuneError as error:
        return Finding("Ray", "error", str(error))
    with closing(transport):
        transport.start(WorkerSpec("doctor", "doctor", "local", (device.with_cores(1),)))
        try:
            news = transport.news.get(timeout=90)
            if isinstance(news, Surveyed):
                news = transport.news.get(timeout=90)
        except Empty:
            return Finding("Ray", "error", "no actor started within 90 s", _WITHOUT_RAY)
    if isinstance(news, Ready | Waiting):
        return Finding("Ray", "ok", f"version {version('ray')} started an actor on loopback")
    cause = getattr(news, "reason", None) or getattr(news, "error", "")
    return Finding("Ray", "error", str(cause), _WITHOUT_RAY)


def _head(script: Path) -> str:
    """Return more text than any launcher has, or none if this is no readable file."""
    with suppress(OSError):
        if script.is_file():
            with script.open(errors="replace") as file:
                return file.read(1 << 14)
    return ""


def _is_rays(script: Path) -> bool:
    """A user's own script may import Ray's too, so it must do nothing else."""
    lines = [line.strip() for line in _head(script).splitlines()]
    own = [line for line in lines if not _LAUNCHER_LINE.fullmatch(line)]
    return len(own) == 1 and bool(_RAY_IMPORT.fullmatch(own[0]))


def _command(fix: bool) -> Finding:
    """Ray installs a script named `tune` too, and whichever package is installed last wins."""
    folders = [Path(sys.argv[0]).resolve().parent, Path(sysconfig.get_path("scripts"))]
    ours = next((folder / "tunefleet" for folder in folders if (folder / "tunefleet").is_file()), None)
    if ours is None:
        return Finding("tune", "warning", "no script is installed", "Run `python -m tunefleet` in its place.")
    tune = ours.with_name("tune")
    if "tunefleet.__main__" in _head(tune):
        found = shutil.which("tune")
        if found and Path(found).resolve() != tune.resolve() and _is_rays(Path(found)):
            return Finding("tune", "warning", f"{found} is Ray's, and first on PATH", f"Put {tune.parent} before it.")
        return Finding("tune", "ok", f"{tune} is tunefleet's")
    if os.path.lexists(tune) and not _is_rays(tune):
        mend = "Run `tunefleet` in its place, or move that file away and run `tunefleet doctor --fix`."
        level = "error" if fix else "warning"
        return Finding("tune", level, f"{tune} is not Ray's or ours, and is left alone", mend)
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
