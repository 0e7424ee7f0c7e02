"""NVIDIA's run-time compiler."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from tunefleet.backends.gpu.runtime_compiler import Binary, Resources, RuntimeCompiler
from tunefleet.core.errors import TuneError
from tunefleet.devices.gpu.elf import code_digest
from tunefleet.search.expressions.operators import round_up

_STANDARD_HEADERS = Path(__file__).with_name("headers")
"""NVRTC has none of C's headers, which kernels that were written for nvcc often include."""
_REPORT = re.compile(
    r"Function properties for (?P<symbol>\S+)\s.*?(?P<spill>\d+) bytes spill stores.*\s"
    r".*Used (?P<registers>\d+) registers(?:.*?(?P<shared>\d+) bytes smem)?"
)
_REPORT_LINE = re.compile(r"ptxas (info|\s+\.)|\s+\d+ bytes stack frame")
_VERSION_FILES = ("cuda_runtime_api.h", "cub/version.cuh", "cuda/std/__cccl/version.h")
_WARP_SIZE = 32
_REGISTER_UNIT = 256
_REGISTER_BANKS = 4
_REGISTERS_PER_BANK = 16384
_FIRST_WITH_THESE_BANKS = 70


class Nvrtc(RuntimeCompiler):
    def __init__(self) -> None:
        try:
            self._numbers: tuple[int, int] = _output(nvrtc.nvrtcVersion())
        except RuntimeError as error:
            raise TuneError(f"NVRTC cannot be loaded: {str(error).splitlines()[0]}") from None
        self.version = "NVRTC {}.{}".format(*self._numbers)
        folders = [find_nvidia_header_directory("cudart"), find_nvidia_header_directory("cccl"), _STANDARD_HEADERS]
        self.header_folders = [str(folder) for folder in dict.fromkeys(folders) if folder]

    def compile(self, text: str, arch: str, names: Sequence[str], options: Sequence[str]) -> Binary:
        program = _output(nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], []))
        try:
            for name in names:
                _output(nvrtc.nvrtcAddNameExpression(program, name.encode()))
            flags = [flag.encode() for flag in self._flags(arch, options)]
            (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
            printed = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            log = printed.rstrip(b"\0").decode(errors="replace")
            if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
                return Binary(b"", _readable(log) or status.name)
            image = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
            if not image:
                return Binary(b"", "error: with these flags NVRTC makes no machine code")
            symbols = {name: _output(nvrtc.nvrtcGetLoweredName(program, name.encode())).decode() for name in names}
            return Binary(image, _readable(log), symbols, _resources(log, arch), code_digest(image))
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    def version_files(self) -> list[str]:
        files = [Path(folder, name) for folder in self.header_folders for name in _VERSION_FILES]
        return [str(file) for file in files if file.exists()]

    def _flags(self, arch: str, options: Sequence[str]) -> list[str]:
        flags = list(options)
        if not any(flag.startswith(("-arch", "--gpu-architecture")) for flag in flags):
            flags.append(f"-arch={arch}")
        # Line information changes no machine code. `-default-device` lets helpers go without `__device__`.
        flags += ["-lineinfo", "-default-device", "--ptxas-options=-v"]
        flags += [f"-I{folder}" for folder in self.header_folders]
        if self._numbers >= (12, 9):
            flags.append("-no-cache")  # Its cache starts the driver, and a hit there loses the assembler's report.
        return flags


def _output(answer: tuple[Any, ...]) -> Any:
    status, *outputs = answer
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise TuneError(f"NVRTC has failed: {status.name}")
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _fetch(program: Any, get_size: Any, get: Any) -> bytes:
    content = bytearray(_output(get_size(program)))
    if content:
        _output(get(program, content))
    return bytes(content)


def _readable(log: str) -> str:
    """Leave out the assembler's report, and spell places as other compilers do."""
    log = "\n".join(line for line in log.splitlines() if not _REPORT_LINE.match(line))
    log = re.sub(r"^(.+?)\((\d+)\): ", r"\1:\2: ", log, flags=re.MULTILINE)
    return log.replace("__nv_name_map", "<names>").strip()


def _resources(log: str, arch: str) -> dict[str, Resources]:
    resources = {}
    for found in _REPORT.finditer(log):
        registers = int(found["registers"])
        shared_bytes = int(found["shared"] or 0)
        most_threads = _most_threads(registers, arch)
        resources[found["symbol"]] = Resources(registers, int(found["spill"]), shared_bytes, most_threads)
    return resources


def _most_threads(registers: int, arch: str) -> int:
    """A warp gets its registers in whole units, all from one bank."""
    if int(re.sub(r"\D", "", arch)) < _FIRST_WITH_THESE_BANKS or not registers:
        return 0
    per_warp: int = round_up(registers * _WARP_SIZE, _REGISTER_UNIT)
    return _REGISTERS_PER_BANK // per_warp * _REGISTER_BANKS * _WARP_SIZE
