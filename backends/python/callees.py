"""What one launch runs: a function that is called, or a kernel of Numba's that is launched on a grid."""

import inspect
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from tunefleet.backends.python.loans import Loan
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.devices.gpu.stages import Work
from tunefleet.devices.gpu.stream import Stream
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.sized_launch import SizedLaunch
from tunefleet.workloads.user_code import for_user_code


class Callee:
    """Making one raises TrialError if the workload does not fit it."""

    library = ""
    """The one that `bind` imports."""
    refusal = ""
    """Why the device could not launch it, if that is known without trying."""
    code_digest = ""
    """The same for the same machine code, if it has any before it is called."""

    def __init__(self, target: Any, launch: SizedLaunch, plan: Plan) -> None:
        self.target = target
        self.launch = launch
        self.plan = plan
        self.metrics: dict[str, int] = {}
        self.passed_keywords: dict[str, Any] = {}
        """Those that are not compiled into its machine code."""
        self.named: list[str] = []
        """The offered values that its function asks for."""

    def bind(self, arguments: Sequence[Any], stream: Stream | None) -> Work:
        """Each argument is a `Loan`, a scalar or None. With no `stream`, it runs on the host."""
        raise NotImplementedError

    def close(self) -> None:
        pass

    def offered(self) -> dict[str, Any]:
        """Return the values that it may ask for by name."""
        scope = self.plan.instance.scope.bind(self.plan.config)
        defines = self.plan.instance.workload.kernel.defines
        return {**self.plan.config, **{name: expression.evaluate(scope) for name, expression in defines.items()}}

    def keywords(self, function: Any, supplied: Collection[str] = ()) -> dict[str, Any]:
        """Return the values that a function names after its arguments. It gets those in `supplied` elsewhere."""
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # It is native code, which names nothing.
            return {}
        offered = self.offered()
        try:
            taken = signature.bind_partial(*self.launch.arguments).arguments
            takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
            self.named = [name for name in offered if takes_any or name in signature.parameters]
            keywords = {name: offered[name] for name in self.named if name not in taken and name not in supplied}
            signature.bind(*self.launch.arguments, **keywords, **dict.fromkeys(set(supplied) - taken.keys()))
        except TypeError as error:
            takes = f"{self.launch.function} takes ({', '.join(signature.parameters)})"
            given = f"is given ({', '.join(self.launch.arguments)}) and any of the parameters {', '.join(offered)}"
            raise mismatch(self.plan.instance, f"arguments: {takes}, and {given}: {error}") from None
        return keywords


class Function(Callee):
    def __init__(self, target: Any, launch: SizedLaunch, plan: Plan) -> None:
        super().__init__(target, launch, plan)
        self.library = plan.instance.workload.kernel.arrays or "numpy"
        self._keywords = self.keywords(target)

    def bind(self, arguments: Sequence[Any], stream: Stream | None) -> Work:
        if self.library == "torch":
            values = for_torch(arguments, self.launch, self.plan)
        elif self.library == "cupy":
            values = self._for_cupy(arguments, stream)
        elif stream:
            cause = f'{self.launch.function} is called beside a GPU\'s kernels, so it needs "torch" or "cupy"'
            raise mismatch(self.plan.instance, f"kernel.arrays: {cause}")
        else:
            values = [each.as_numpy() if isinstance(each, Loan) else _beside_arrays(each) for each in arguments]
        return partial(self.target, *values, **self._keywords)

    def _for_cupy(self, arguments: Sequence[Any], stream: Stream | None) -> list[Any]:
        if not stream:
            raise mismatch(self.plan.instance, "kernel.arrays: CuPy needs a GPU, and runs in no simulator")
        return [each.as_cupy() if isinstance(each, Loan) else _beside_arrays(each) for each in arguments]


def _beside_arrays(scalar: Any) -> Any:
    """NumPy's float64 would widen every array that it meets, which Python's float does not."""
    value = for_user_code(scalar)
    return float(value) if isinstance(value, np.float64) else value


def share_stream(library: str, stream: Stream) -> None:
    """From now on, an array library makes its arrays on this GPU, and queues its work on this stream."""
    if library == "torch":
        import torch

        torch.cuda.set_device(stream.number)
        torch.cuda.set_stream(torch.cuda.ExternalStream(stream.handle))
    elif library == "cupy":
        import cupy

        cupy.cuda.Device(stream.number).use()
        cupy.cuda.ExternalStream(stream.handle).use()


def for_torch(arguments: Sequence[Any], launch: SizedLaunch, plan: Plan) -> list[Any]:
    """Return tensors and Python's own numbers."""
    import torch

    values = []
    for name, argument in zip(launch.arguments, arguments, strict=True):
        if not isinstance(argument, Loan):
            values.append(plain_number(argument))
        elif hasattr(torch, argument.dtype.name):
            values.append(argument.as_torch())
        else:
            raise mismatch(plan.instance, f"arguments.{name}.type: PyTorch has no tensors of this type")
    return values


def plain_number(scalar: Any) -> Any:
    if isinstance(scalar, np.generic) and not scalar.dtype.names:
        return scalar.item()
    return scalar


class NumbaKernel(Callee):
    """On the host, it runs in Numba's simulator."""

    library = "numba"

    def __init__(self, target: Any, launch: SizedLaunch, plan: Plan) -> None:
        super().__init__(target, launch, plan)
        self._function = getattr(target, "py_func", None) or target.fn
        self._keywords = self.keywords(self._function)

    def bind(self, arguments: Sequence[Any], stream: Stream | None) -> Work:
        from numba import cuda

        own_stream = 0
        lend = Loan.as_numpy
        if stream:
            cuda.select_device(stream.number)
            own_stream = cuda.external_stream(stream.handle)
            lend = Loan.as_numba
        values = [lend(each) if isinstance(each, Loan) else each for each in arguments]
        bound = inspect.signature(self._function).bind(*values, **self._keywords)
        bound.apply_defaults()  # A launch takes no keywords.
        launch = self.launch
        return partial(self.target[launch.grid, launch.local_size, own_stream, launch.shared_bytes], *bound.args)
