"""Where Python kernels run: on the host's processor, and on the GPUs that other languages' back ends lend."""

import os
import platform
from contextlib import suppress
from dataclasses import replace
from typing import cast

from tunefleet.core.errors import TuneError
from tunefleet.devices.backend import Context, backend_of
from tunefleet.devices.device import Device
from tunefleet.devices.gpu.stream import Lender
from tunefleet.devices.host.cpu import cpu_facts
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.languages import find_language

_PYTHON = "Python {}.{}".format(*platform.python_version_tuple())
_GPU_SIMULATORS = {"TRITON_INTERPRET": "Triton's interpreter", "NUMBA_ENABLE_CUDASIM": "Numba's simulator"}
_SIMULATORS = _GPU_SIMULATORS | {"NUMBA_DISABLE_JIT": "Numba's JIT off"}


def list_devices(context: Context) -> list[Device]:
    language = find_language(context.language)
    is_simulating = any(map(_is_set, _GPU_SIMULATORS))
    if is_simulating or not language.lenders:
        return [_host(language)]
    if "torch" not in language.packages:
        return _gpus(language, context)
    import torch

    if not torch.cuda.is_available():
        return [_host(language)]
    return [*_gpus(language, context), _host(language)]


def open_lender(device: Device, context: Context) -> Lender:
    """Return the back end of the GPU's own language."""
    lenders = map(find_language, find_language(device.language).lenders)
    language = next(each for each in lenders if each.usual_facts["vendor"] == device.facts.vendor)
    lender = backend_of(language)(replace(device, language=language.name), replace(context, language=language.name))
    return cast(Lender, lender)


def _host(language: Language) -> Device:
    """A simulator's times say nothing of the real thing, so it has a class of its own."""
    driver = ", ".join([_PYTHON, *(title for variable, title in _SIMULATORS.items() if _is_set(variable))])
    return Device(language.name, "host", driver, cpu_facts())


def _gpus(language: Language, context: Context) -> list[Device]:
    gpus = []
    causes = []
    for lender in map(find_language, language.lenders):
        try:
            gpus += backend_of(lender).devices(replace(context, language=lender.name))
        except (ImportError, TuneError) as error:
            causes.append(f"{lender.title}: {error}")
    if not gpus:
        raise TuneError("; ".join(causes) or "no driver lists a GPU")
    return [replace(gpu, language=language.name, driver=f"{gpu.driver}, {_PYTHON}") for gpu in gpus]


def _is_set(variable: str) -> bool:
    """Triton and Numba between them take these for true."""
    value = os.environ.get(variable, "").lower()
    with suppress(ValueError):
        return bool(int(value))
    return value in ("true", "on", "yes", "y")
