"""A GPU as PyTorch reaches it. Its ROCm builds use the same names."""

from typing import Any

import torch

from tunefleet.backends.python.devices import ListedGpu
from tunefleet.backends.python.gpu import Gpu, GpuMemory
from tunefleet.backends.python.place import Form, torch_type
from tunefleet.core.errors import TuneError
from tunefleet.core.values import Array


def list_gpus() -> list[ListedGpu]:
    """Each is in the position that is its number."""
    if not torch.cuda.is_available():
        return []
    return [_described(torch.cuda.get_device_properties(number)) for number in range(torch.cuda.device_count())]


def _described(found: Any) -> ListedGpu:
    if not hasattr(found, "pci_bus_id"):
        raise TuneError(f"PyTorch {torch.__version__} does not say where a GPU lies, so none can be locked. Update it.")
    return ListedGpu(
        name=found.name,
        arch=found.gcnArchName if torch.version.hip else f"sm_{found.major}{found.minor}",
        compute_units=found.multi_processor_count,
        shared_bytes=getattr(found, "shared_memory_per_block_optin", 0) or found.shared_memory_per_block,
        warp_size=found.warp_size,
        pci=(found.pci_domain_id, found.pci_bus_id, found.pci_device_id),
        uuid=str(found.uuid),
    )


class LibraryGpu(Gpu):
    def __init__(self, number: int) -> None:
        torch.cuda.set_device(number)
        self.number = number
        self.cache_bytes = torch.cuda.get_device_properties(number).L2_cache_size

    def new_buffer(self, size: int) -> Any:
        return torch.empty(size, dtype=torch.uint8, device=f"cuda:{self.number}")

    def address(self, buffer: Any) -> int:
        return int(buffer.data_ptr())

    def upload(self, buffer: Any, values: Array) -> None:
        buffer.copy_(torch.from_numpy(values))

    def download(self, buffer: Any) -> Array:
        values: Array = buffer.cpu().numpy()
        return values

    def array(self, memory: GpuMemory, form: Form) -> Any:
        return form.shaped(memory.values[: form.size].view(torch_type(form.dtype)))

    def queue_spin(self, cycles: int) -> None:
        torch.cuda._sleep(cycles)

    def queue_event(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end))

    def wait(self) -> None:
        torch.cuda.synchronize(self.number)
