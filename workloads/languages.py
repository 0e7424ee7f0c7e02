"""The table of languages. Outside `backends/`, only this file knows one language from another.

It imports no driver: a back end is only named here, and the child process loads it.
"""

import posixpath
import re
import shlex
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from tunefleet.core.errors import InputError, suggest
from tunefleet.workloads.language_record import DriverTraces, Language

PLUG_IN_GROUP = "tunefleet.backends"
"""An entry point of this group has a language's name, and points to its `Language`."""


ANY_COMPILER = "any compiler"
"""Stands for a language where devices are sought for host code that names its own compiler."""


def quote_spaces(option: str) -> str:
    """Keep an option whole in a string that is split at spaces: its value goes into double quotes."""
    value_start = 2 if option.startswith("-I") else option.find("=") + 1
    value = option[value_start:]
    if value_start and " " in value and '"' not in value:
        return f'{option[:value_start]}"{value}"'
    return option


def _escape_commas(option: str) -> str:
    """nvcc takes `-DA=1,B` for two macros."""
    if option.startswith("-D"):
        return option.replace(",", "\\,")
    return option


def _openmp_flag(code: str, flags: str) -> list[str]:
    uses_openmp = re.search(r"#\s*pragma\s+omp\b|<omp\.h>|(?im:^\s*[!c*]\$omp\b|^\s*use\s+omp_lib)", code)
    if uses_openmp and "openmp" not in flags:
        return ["-fopenmp"]
    return []


def _optimising_flags(flags: Sequence[str]) -> list[str]:
    """Flags that set no optimisation level are taken as additions to these."""
    if any(flag.startswith("-O") for flag in flags):
        return []
    if any(flag.startswith(("-march", "-mcpu")) for flag in flags):
        return ["-O3"]
    return ["-O3", "-march=native"]


_OPENCL = Language(
    name="opencl",
    title="OpenCL",
    suffixes=(".cl", ".opencl", ".ocl"),
    launch="grid",
    backend="tunefleet.backends.opencl.backend:OpenCLBackend",
    can_be_metered=True,
    install_hint=(
        "Install an OpenCL driver. For the CPU that is PoCL: `sudo apt-get install pocl-opencl-icd` on Debian and "
        "Ubuntu, `sudo dnf install pocl` on Fedora, `sudo pacman -S pocl` on Arch. It needs `ld`, from binutils."
    ),
    options=("local",),
    quote=quote_spaces,
    packages=("pyopencl",),
    driver_traces=DriverTraces(
        variables=(
            "OCL",
            "OPENCL",
            "POCL",
            "CUDA_VIS",
            "HIP_VIS",
            "ROCR_",
            "GPU_",
            "ZE_",
            "RUSTICL",
            "LD_",
            "TUNE_LOGICAL",
        ),
        paths=(
            "$OCL_ICD_VENDORS",
            "$OCL_ICD_VENDORS/*.icd",
            "/etc/OpenCL/vendors/*.icd",
            "/etc/ld.so.cache",
            "etc/OpenCL/vendors/*.icd",
            "pyopencl/.libs",
        ),
    ),
    comes_installed=True,
)

_C = Language(
    name="c",
    title="C",
    suffixes=(".c",),
    launch="call",
    backend="tunefleet.backends.native.backend:NativeBackend",
    can_be_metered=True,
    install_hint="Install gcc or clang, as with `sudo apt-get install gcc`, or set CC to one.",
    options=("libraries", "link", "compiler", "returns"),
    implied_flags=_openmp_flag,
    default_flags=_optimising_flags,
    driver_traces=DriverTraces(variables=("CC", "TUNE_C_EMULATOR"), programs=("$CC", "cc", "gcc", "clang")),
    is_host_code=True,
    keeps_state=True,
)

_CPP = replace(
    _C,
    name="c++",
    title="C++",
    suffixes=(".cpp", ".cc", ".cxx"),
    install_hint="Install g++ or clang++, as with `sudo apt-get install g++`, or set CXX to one.",
    options=(*_C.options, "templates"),
    driver_traces=DriverTraces(("CC", "CXX", "TUNE_C_EMULATOR"), programs=("$CXX", "c++", "g++", "clang++")),
)

_FORTRAN = replace(
    _C,
    name="fortran",
    title="Fortran",
    suffixes=(".f90", ".f", ".f95", ".f03", ".f08", ".for"),
    install_hint="Install gfortran, as with `sudo apt-get install gfortran`, or set FC to a Fortran compiler.",
    options=(*_C.options, "modules"),
    include_pattern=r"""(?im)^\s*include\s+["']([^"'\n]+)["']""",
    driver_traces=DriverTraces(("CC", "FC", "TUNE_C_EMULATOR"), programs=("$FC", "gfortran", "flang")),
    is_seldom_installed=True,
)

_BARE_PROCESSOR = replace(_C, name=ANY_COMPILER, title="host code")

_CUDA = Language(
    name="cuda",
    title="CUDA",
    suffixes=(".cu",),
    launch="grid",
    backend="tunefleet.backends.gpu.cuda:CudaBackend",
    can_be_metered=True,
    install_hint=(
        "CUDA needs `pip install 'tunefleet[cuda]'`, or `tunefleet[cuda12]` for a driver before 580 or a GPU before "
        "Turing. With that, `tune check --target sm_90` builds. To run, it also needs an NVIDIA GPU and its driver."
    ),
    options=("constant", "shared_bytes", "templates"),
    counts_blocks=True,
    header_flags={"--include-path": "-I", "--pre-include": "-include", "-include": "-include", "-I": "-I"},
    quote_for_command=_escape_commas,
    idle_flags=("-O0", "-O1", "-O2", "-O3"),  # nvcc applies them to host code alone.
    packages=("cuda-bindings", "nvidia-ml-py", "pyelftools"),
    driver_traces=DriverTraces(
        variables=("CUDA_", "LD_"),
        paths=("/etc/ld.so.cache", "/proc/driver/nvidia/version", "cuda_bindings-*", "nvidia_cuda_nvrtc*"),
    ),
    keeps_state=True,
    usual_facts={"kind": "gpu", "vendor": "NVIDIA", "warp_size": 32, "arch": "sm_80"},
    metrics=("registers", "spill_bytes", "shared_bytes", "gpu_mhz"),
    target_pattern=r"sm_\d{2,3}[af]?",
    # From NVIDIA's table of compute capabilities.
    target_shared_kib={
        "sm_70": 96,
        "sm_75": 64,
        "sm_80": 163,
        "sm_86": 99,
        "sm_87": 163,
        "sm_89": 99,
        "sm_90": 227,
        "sm_100": 227,
        "sm_120": 99,
    },
)

_HIP = Language(
    name="hip",
    title="HIP",
    suffixes=(".hip",),
    launch="grid",
    backend="tunefleet.backends.gpu.hip:HipBackend",
    can_be_metered=True,
    install_hint=(
        "HIP needs an AMD GPU, ROCm 6 or later, and `pip install 'tunefleet[hip]'`. If ROCm is not in /opt/rocm, set "
        "ROCM_PATH to its folder. With ROCm, `tune check --target gfx942` builds without a GPU."
    ),
    options=("constant", "shared_bytes", "templates"),
    header_flags={
        **dict.fromkeys(["-isystem", "-iquote", "-idirafter", "--include-directory"], "-I"),
        **dict.fromkeys(["-imacros", "--include"], "-include"),
    },
    counts_blocks=True,
    packages=("msgpack", "pyelftools"),
    driver_traces=DriverTraces(
        variables=("HIP_", "HSA_", "ROCM_", "ROCR_", "CUDA_VIS", "GPU_", "LD_"),
        paths=("/etc/ld.so.cache", "$ROCM_PATH/lib/libamdhip64.so*", "/opt/rocm/lib/libamdhip64.so*"),
    ),
    keeps_state=True,
    usual_facts={"kind": "gpu", "vendor": "AMD", "local_mem_size": 64 << 10, "warp_size": 64, "arch": "gfx90a"},
    metrics=("registers", "spill_bytes", "shared_bytes"),
    target_pattern=r"gfx[0-9a-f]{3,4}(:(sramecc|xnack)[+-])*",
)

COMMAND = Language(
    name="command",
    title="command",
    suffixes=(),
    launch="call",
    backend="tunefleet.backends.command.backend:CommandBackend",
    can_be_metered=True,
    install_hint="A command needs only a temporary folder in which programs may run. TMPDIR names that.",
    driver_traces=DriverTraces(
        variables=("CUDA_", "HIP_", "HSA_", "ROCM_", "ROCR_", "GPU_", "LD_", "TUNE_LOGICAL"),
        paths=("/etc/ld.so.cache", "/proc/driver/nvidia/version", "cuda_bindings-*"),
    ),
    gpu_is_optional=True,
)
"""That of `[command]` workloads. It has no sources and no driver, so it is not among those that are listed."""

_SIMULATORS = ("TRITON_INTERPRET", "NUMBA_ENABLE_CUDASIM", "NUMBA_DISABLE_JIT")

_PYTHON = Language(
    name="python",
    title="Python",
    suffixes=(".py",),
    launch="call",
    backend="tunefleet.backends.python.backend:PythonBackend",
    can_be_metered=True,
    install_hint="Python kernels run in the environment that tunefleet is installed in.",
    options=("shared_bytes",),
    driver_traces=DriverTraces(variables=_SIMULATORS, programs=(shlex.quote(sys.executable),)),
    is_host_code=True,
    keeps_state=True,
    variants={"numpy": "python", "torch": "python-torch", "cupy": "python-gpu"},
    grid_variant="python-gpu",
)

_PYTHON_ON_A_GPU = replace(
    _PYTHON,
    name="python-gpu",
    title="Python GPU",
    install_hint=(
        "Python kernels reach an NVIDIA GPU with `pip install 'tunefleet[cuda]'`, and an AMD one with "
        "`tunefleet[hip]`. With no GPU, `tune check --target sm_90` builds a Triton kernel, and TRITON_INTERPRET=1 or "
        "NUMBA_ENABLE_CUDASIM=1 runs a kernel on the CPU."
    ),
    counts_blocks=True,
    driver_traces=DriverTraces(
        variables=(*_SIMULATORS, "CUDA_", "HIP_", "HSA_", "ROCM_", "ROCR_", "GPU_", "LD_"),
        programs=(shlex.quote(sys.executable),),
        paths=("/etc/ld.so.cache", "/proc/driver/nvidia/version", "nvidia_cuda_nvrtc*", "cuda_bindings-*", "torch-*"),
    ),
    usual_facts=_CUDA.usual_facts,
    metrics=_CUDA.metrics,
    lenders=("cuda", "hip"),
)

_PYTHON_WITH_TORCH = replace(
    _PYTHON_ON_A_GPU,
    name="python-torch",
    title="PyTorch",
    install_hint="Install it with `pip install torch`. On a GPU it also needs `tunefleet[cuda]` or `tunefleet[hip]`.",
    packages=("torch",),
    usual_facts={},
)

BUILT_IN = {language.name: language for language in (_OPENCL, _C, _CPP, _FORTRAN, _CUDA, _HIP, _PYTHON)}
_VARIANTS = {language.name: language for language in (_BARE_PROCESSOR, _PYTHON_ON_A_GPU, _PYTHON_WITH_TORCH)}
"""They have devices of their own, and no workload names them."""
_OUR_OWN = BUILT_IN | _VARIANTS | {COMMAND.name: COMMAND}


def find_language(name: str) -> Language:
    """Installed plug-ins are looked at only for a name that is not built in."""
    if name in _OUR_OWN:
        return _OUR_OWN[name]
    if name in _plug_ins():
        return _load_plug_in(name)
    raise InputError(f"there is no language {name!r}. {suggest(name, [*BUILT_IN, *_plug_ins()])}")


def variant_of(language: Language, arrays: str, has_grid: bool) -> Language:
    """Return the language as it is for one workload. Variants differ in where they can run."""
    if has_grid and language.grid_variant:
        return find_language(language.grid_variant)
    if arrays in language.variants:
        return find_language(language.variants[arrays])
    return language


def language_of_suffix(suffix: str) -> Language | None:
    """Return the language whose source files end so, if there is one."""
    for language in all_languages():
        if suffix.lower() in language.suffixes:
            return language
    return None


def linked_language(path: str) -> Language | None:
    """Return the language whose compiler builds a file in `kernel.link`, if any can."""
    suffix = posixpath.splitext(path)[1].lower()
    if suffix == ".s":
        return _C
    return next((each for each in BUILT_IN.values() if "link" in each.options and suffix in each.suffixes), None)


def borrowers_of(languages: Collection[str]) -> list[str]:
    """Return the further languages that can run on a GPU which has these."""
    return sorted({each.plain_name for each in _VARIANTS.values() if set(each.lenders) & set(languages)})


def usual_language(has_grid: bool) -> Language:
    """Return the language of a source text that comes with no file name."""
    return _OPENCL if has_grid else _C


def all_languages() -> Iterator[Language]:
    yield from BUILT_IN.values()
    yield from map(_load_plug_in, _plug_ins())


@cache
def _plug_ins() -> dict[str, Any]:
    from importlib.metadata import entry_points  # It is slow to import.

    return {point.name: point for point in entry_points(group=PLUG_IN_GROUP) if point.name not in BUILT_IN}


def _load_plug_in(name: str) -> Language:
    point = _plug_ins()[name]
    try:
        language: Language = point.load()
    except Exception as error:
        raise InputError(f"the plug-in for the language {name!r} ({point.value}) cannot be loaded: {error}") from None
    return language
