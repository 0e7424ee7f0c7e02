"""The host's processor, as the C compiler of this node sees it."""

import platform
import subprocess

from tunefleet.devices.cpu import cpu_features, cpu_name, cpu_vendor
from tunefleet.devices.device import Device
from tunefleet.devices.environment import c_compiler
from tunefleet.workloads.model import DeviceFacts

INSTALL_COMPILER = "Install gcc or clang, as with `sudo apt-get install gcc`, or set CC to one."


def c_device() -> Device:
    compiler, name, features = c_compiler(), cpu_name(), cpu_features()
    try:
        version, target = (
            subprocess.run([*compiler, option], capture_output=True, text=True, timeout=30, check=True).stdout
            for option in ("--version", "-dumpmachine")
        )
    except (OSError, subprocess.SubprocessError) as error:
        return Device("c", "host", compiler[0], DeviceFacts(name=name), f"{compiler[0]} cannot be run: {error}")
    if (architecture := target.partition("-")[0]) in {"aarch64", "x86_64"} - {platform.machine()}:
        name, features = f"emulated {architecture}", ("asimd", "neon") if architecture == "aarch64" else ("sse", "sse2")
    width = 16 if "avx512f" in features else 8 if "avx" in features else 4
    facts = DeviceFacts("cpu", name, cpu_vendor(), vector_width=width, features=features)
    return Device("c", "host", " ".join([version.partition("\n")[0].strip(), *compiler[1:]]), facts)
