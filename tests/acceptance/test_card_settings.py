"""No code here may change a card's clocks, power limit or modes, or reset it: others may be using the card."""

import os
import re
from pathlib import Path

import pytest
from folders import ROOT

SETTERS = re.compile(
    r"""
      nvml(Device|Unit|System|GpuInstance|ComputeInstance)?\w*?(Set|Reset|Clear|Create|Destroy|Remove|Modify)[A-Z_(]
    | nvml_(pwr_limit|gr_clock|mem_clock)  # Kernel Tuner sets these when they are parameters.
    | (cuda|hip)DeviceReset | (cu|hip)DevicePrimaryCtxReset
    | (amdsmi|rsmi)_\w*?(?<=_)(set|reset)(?![a-z])
    | amd-smi\W+(set|reset)\b
    | power_dpm_force_performance_level | pp_od_clk_voltage | power1_cap
    """,
    re.VERBOSE,
)
# A command's words may go on in the next line, after a backslash or a list's comma.
COMMAND = re.compile(r"(?:nvidia-smi|nvidia-settings|rocm-smi)(?P<words>(?:[,\\]\n|[^\n|;&)\]`])*)")
FLAG = re.compile(r"(?<![\w=-])--?[A-Za-z][\w-]*")
READING_FLAG = re.compile(r"--query[\w-]*|--format|--list-gpus|--id|--show\w+|--json|--csv|-[Lqi]")
NOT_OURS = {"build", "dist", "tune-results", "__pycache__"}

PLANTED = [
    "pynvml.nvmlDeviceSetPowerManagementLimit(handle, 200000)",
    "nvmlDeviceResetGpuLockedClocks(device);",
    'NAMES = {"reset": "cuDevicePrimaryCtxReset"}',
    "hipDeviceReset();",
    "amdsmi.amdsmi_set_power_cap(handle, 0, 200)",
    "rsmi_dev_gpu_reset(0);",
    'tune_params["nvml_gr_clock"] = [1200]',
    "nvidia-smi -pm 1",
    "nvidia-smi -i 0 \\\n    --lock-gpu-clocks=1200,1200",
    'run([\n    "nvidia-smi",\n    "--gpu-reset",\n])',
    "rocm-smi --setperflevel high",
    "amd-smi set --power-cap 200",
    "echo high >/sys/class/drm/card0/device/power_dpm_force_performance_level",
]
HARMLESS = [
    "pynvml.nvmlDeviceGetPowerManagementLimit(handle)",
    "cuFuncSetAttribute(function, attribute, size)",
    "nvidia-smi --query-gpu=name,power.limit --format=csv | tail -n 1",
    "rocm-smi --showclocks",
]


def code_files(root):
    """Yield all but prose, what tools have left, and this file."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if _is_ours(Path(folder, name))]
        paths = [Path(folder, name) for name in names]
        yield from (path for path in paths if path.suffix != ".md" and path != Path(__file__) and path.is_file())


def _is_ours(folder):
    if folder.name.startswith("."):
        return folder.name in (".ci", ".github")
    return folder.name not in NOT_OURS and not (folder / "pyvenv.cfg").exists()


def changes_in(root):
    found = []
    for path in code_files(root):
        text = path.read_text(errors="replace")
        calls = [match[0] for match in SETTERS.finditer(text)]
        for command in COMMAND.finditer(text):
            if not all(READING_FLAG.fullmatch(flag) for flag in FLAG.findall(command["words"])):
                calls.append(command[0])
        found += [f"{path.relative_to(root)}: {call}" for call in calls]
    return found


def test_nothing_changes_a_cards_settings():
    searched = set(code_files(ROOT))
    assert {
        ROOT / "backends/gpu/nvml.py",
        ROOT / "scripts/gpu-acceptance",
        ROOT / "benchmarks/gpu_speed.py",
    } <= searched
    assert changes_in(ROOT) == []


@pytest.mark.parametrize("code", PLANTED)
def test_a_planted_change_is_found(code, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/prepare").write_text(f"{code}\n")
    (found,) = changes_in(tmp_path)
    assert found.startswith("scripts/prepare: ")


def test_reading_a_setting_is_allowed(tmp_path):
    (tmp_path / "look.py").write_text("\n".join(HARMLESS))
    assert changes_in(tmp_path) == []
