"""A `@triton.jit` kernel. For a GPU it is compiled with no driver, and its binary is launched as any other is."""

import contextlib
import inspect
import math
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import triton
from triton.backends.compiler import GPUTarget

from tunefleet.backends.python.callees import Callee, for_torch, plain_number
from tunefleet.backends.python.loans import Loan
from tunefleet.core.results import Status
from tunefleet.devices.backend import TrialError
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.devices.gpu.built import largest_of_each, why_too_large
from tunefleet.devices.gpu.driver import DriverError
from tunefleet.devices.gpu.stages import Work
from tunefleet.devices.gpu.stream import KernelCall, Stream
from tunefleet.workloads.digests import digest
from tunefleet.workloads.dtypes import parse_dtype
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.sized_launch import SizedLaunch

_OPTIONS = (
    "num_warps",
    "num_stages",
    "num_ctas",
    "maxnreg",
    "enable_fp_fusion",
    "waves_per_eu",
    "matrix_instr_nonkdim",
    "kpack",
)
"""Parameters of these names go to Triton's compiler."""
_SCALARS = {"i": "int", "u": "uint", "fp": "float", "bf": "bfloat"}


class _Kernel(Callee):
    library = "triton"

    def __init__(self, target: Any, launch: SizedLaunch, plan: Plan) -> None:
        super().__init__(target, launch, plan)
        if math.prod(launch.local_size) > 1 or launch.shared_bytes:
            cause = "Triton chooses its threads and shared memory. Give only `grid`, and tune the parameter num_warps."
            raise mismatch(plan.instance, f"launch: {cause}")
        supplied: list[str] = []
        function = target
        while isinstance(function, triton.KernelInterface):
            if isinstance(function, triton.runtime.Autotuner):
                cause = f"{launch.function} tunes itself. Remove @triton.autotune, and list its values as parameters."
                raise mismatch(plan.instance, f"function: {cause}")
            if isinstance(function, triton.runtime.Heuristics):
                supplied += function.values
            function = function.fn
        options = {name: value for name, value in self.offered().items() if name in _OPTIONS}
        self._keywords = options | self.keywords(function, supplied)
        self._function = function


class InterpretedKernel(_Kernel):
    """Triton's interpreter takes PyTorch's tensors."""

    def bind(self, arguments: Sequence[Any], stream: Stream | None) -> Work:
        values = for_torch(arguments, self.launch, self.plan)
        return partial(self.target[self.launch.grid], *values, **self._keywords)


class CompiledKernel(_Kernel):
    """Triton specialises a kernel for the values of its scalars, so each repeat of the launch may have its own."""

    def __init__(self, target: Any, launch: SizedLaunch, plan: Plan, is_afresh: bool) -> None:
        super().__init__(target, launch, plan)
        self._modules: dict[str, tuple[Stream, Any]] = {}
        self._scratch: list[tuple[Stream, int]] = []
        position = next(number for number, each in enumerate(plan.launches) if each is launch)
        with triton.knobs.compilation.scope():
            triton.knobs.compilation.always_compile = is_afresh
            compiled = [self._compile(call.arguments) for call in plan.calls if call.launch == position]
        distinct = list({kernel.hash: kernel for kernel in compiled}.values())
        for kernel in distinct:
            _require_plain_launch(kernel.metadata, launch.function)
            types = kernel.src.signature
            self.passed_keywords |= {
                name: value for name, value in self._named_keywords(types).items() if types[name] != "constexpr"
            }
            threads = kernel.metadata.num_warps * kernel.metadata.warp_size
            self.refusal = self.refusal or why_too_large(launch, threads, kernel.metadata.shared, plan.instance.facts)
        self.metrics = largest_of_each(map(_metrics_of, distinct))
        self.code_digest = _code_digest(distinct)

    def _compile(self, arguments: Sequence[Any]) -> Any:
        """Triton works out its hints itself, as at a launch. It keeps what it has compiled, in memory and on disk."""
        values = [self._stand_in(name, each) for name, each in zip(self.launch.arguments, arguments, strict=True)]
        with _driverless(self.plan.instance.facts.arch):
            return self.target.warmup(*values, grid=self.launch.grid, **self._keywords)

    def _stand_in(self, name: str, argument: Any) -> Any:
        if isinstance(argument, str | Loan):
            return _Tensor(name, self.plan)
        return plain_number(argument)

    def bind(self, arguments: Sequence[Any], stream: Stream | None) -> Work:
        assert stream
        kernel = self._compile(arguments)
        metadata = kernel.metadata
        if kernel.hash not in self._modules:
            self._modules[kernel.hash] = stream, stream.driver.load(kernel.kernel)
        function = stream.driver.function(self._modules[kernel.hash][1], metadata.name)
        if metadata.shared:
            stream.driver.allow_shared(function, metadata.shared)
        values = self._passed(kernel.src.signature, arguments)
        # Triton adds a pointer to scratch memory, and one for its profiler. A kernel that has neither ignores them.
        values += [np.uint64(self._new_scratch(metadata, stream)), np.uint64(0)]
        block = [metadata.num_warps * metadata.warp_size]
        return partial(stream.queue, KernelCall(function, self.launch.grid, block, values, metadata.shared))

    def _passed(self, types: dict[str, Any], arguments: Sequence[Any]) -> list[Any]:
        """Return the values that were not compiled into the kernel, in the types that it has for them."""
        bound = inspect.signature(self._function).bind_partial(*arguments, **self._named_keywords(types))
        bound.apply_defaults()
        values: list[Any] = []
        for name, kind in types.items():
            if kind == "constexpr":
                continue
            value = bound.arguments.get(name)
            scalar = re.fullmatch(r"(i|u|fp|bf)(\d+)", str(kind))
            if isinstance(value, Loan):
                values.append(np.uint64(value.address))
            elif scalar and value is not None:
                spelling = "bool" if scalar[2] == "1" else _SCALARS[scalar[1]] + scalar[2]
                values.append(np.array(value).astype(parse_dtype(spelling, name, {})))
            else:
                cause = f"{self.launch.function}'s {name} must be an array, a number or a tl.constexpr"
                raise mismatch(self.plan.instance, f"arguments: {cause}")
        return values

    def _named_keywords(self, types: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in self._keywords.items() if name in types}

    def _new_scratch(self, metadata: Any, stream: Stream) -> int:
        size = getattr(metadata, "global_scratch_size", 0) * math.prod(self.launch.grid)
        if not size:
            return 0
        address = stream.driver.allocate(size)
        self._scratch.append((stream, address))
        return address

    def close(self) -> None:
        with contextlib.suppress(DriverError):  # After a sticky error, the process ends anyway.
            while self._modules:
                stream, module = self._modules.popitem()[1]
                stream.driver.unload(module)
            while self._scratch:
                stream, address = self._scratch.pop()
                stream.driver.free(address)


class _Tensor:
    """All that Triton asks of a tensor. Each array on a GPU starts at a multiple of 256 bytes."""

    def __init__(self, name: str, plan: Plan) -> None:
        dtype = plan.instance.dtypes[name]
        if dtype.names or dtype.kind == "c":
            raise mismatch(plan.instance, f"arguments.{name}.type: Triton has no pointers to this type")
        self.dtype = f"torch.{dtype.name}"
        self.shape = plan.shapes[name]
        self._size = plan.elements[name] * dtype.itemsize

    def data_ptr(self) -> int:
        return 0

    def ptr_range(self) -> int:
        return self._size


class _Target:
    """All that Triton asks of a driver when it only compiles."""

    def __init__(self, arch: str) -> None:
        self._arch = arch

    def get_current_target(self) -> Any:
        if self._arch.startswith("sm_"):
            return GPUTarget("cuda", int(re.sub(r"\D", "", self._arch)), 32)
        model = self._arch.partition(":")[0]
        return GPUTarget("hip", model, 64 if model.startswith("gfx9") else 32)

    def get_current_device(self) -> str:
        """A kernel files its builds under this, so none is taken for a real device's."""
        return self._arch

    def get_current_stream(self, device: str) -> int:
        return 0


@contextlib.contextmanager
def _driverless(arch: str) -> Iterator[None]:
    drivers = triton.runtime.driver
    before = dict(vars(drivers))  # To ask for the active one would start it.
    drivers.set_active(_Target(arch))
    try:
        yield
    finally:
        vars(drivers).update(before)


def _require_plain_launch(metadata: Any, function: str) -> None:
    if getattr(metadata, "num_ctas", 1) > 1:
        advice = 'Launch it from a function, with arrays = "torch".'
        raise TrialError(Status.UNSUPPORTED, f"{function} needs a cluster of blocks, for num_ctas. {advice}")


def _code_digest(kernels: Sequence[Any]) -> str:
    """It is empty where there is no reader of binaries. That comes with the extras that a launch needs."""
    try:
        from tunefleet.devices.gpu.elf import code_digest
    except ImportError:
        return ""
    return digest([[code_digest(each.kernel), each.metadata.num_warps, each.metadata.shared] for each in kernels])


def _metrics_of(kernel: Any) -> dict[str, int]:
    metrics = {"shared_bytes": kernel.metadata.shared}
    if "amdgcn" in kernel.asm:
        found = re.search(r"\.vgpr_count:\s+(\d+)\s+\.vgpr_spill_count:\s+(\d+)", kernel.asm["amdgcn"])
        spill_unit = 4
    else:
        found = re.search(r"REG:(\d+) STACK:(\d+)", _resource_usage(kernel.kernel))
        spill_unit = 1
    if found:
        metrics |= {"registers": int(found[1]), "spill_bytes": int(found[2]) * spill_unit}
    return metrics


def _resource_usage(cubin: bytes) -> str:
    """Return the report of the tool that Triton brings along, or '' if it has none."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file, contextlib.suppress(RuntimeError, OSError):
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return ""


def is_interpreting() -> bool:
    return bool(triton.knobs.runtime.interpret)
