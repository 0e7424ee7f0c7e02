"""Works out a T1 file's grid and block, in either dialect."""

import re

from tunefleet.core.errors import InputError
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.readers.t1_tables import KernelPart

_BLOCK_SIZES = ("block_size_x", "block_size_y", "block_size_z")
"""The parameters that Kernel Tuner takes for the local size."""
_GRID_SIZES = ("grid_size_x", "grid_size_y", "grid_size_z")
_USUAL_BLOCK = ("256", "1", "1")
"""What Kernel Tuner takes for a block size that is no parameter."""
_UNUSED_AXIS = {"1", "ceil_div(1, (1))"}


class LaunchSizes:
    """`where` starts the messages, and `parameters` are the names of the file's parameters.

    In a language that counts blocks, Kernel Tuner is followed to the letter. In the others, the few differences must
    stay, since the texts that are made here are part of the hash of every stored result.
    """

    def __init__(self, kernel: KernelPart, language: Language, parameters: set[str], where: str) -> None:
        self._kernel = kernel
        self._counts_blocks = language.counts_blocks
        self._parameters = parameters
        self._where = where
        self._local = self._local_size()
        self._grid = self._grid_size()

    def table(self) -> dict[str, list[str]]:
        """Return the sizes as keys of a `[launch]` table."""
        global_size = self._grid
        if self._grid_counts_groups():
            global_size = [f"({groups}) * ({size})" for groups, size in zip(self._grid, self._local, strict=True)]
        for text in self._local:
            Expression(text, f"{self._where}.LocalSize").require_names(self._parameters)
        for text in global_size:
            Expression(text, f"{self._where}.GlobalSize").require_names(self._parameters)
        axes = 3
        while axes > 1 and {self._grid[axes - 1], self._local[axes - 1]} <= _UNUSED_AXIS:
            axes -= 1
        return {"global": global_size[:axes], "local": self._local[:axes]}

    def kernel_tuner_defines(self, code: str) -> dict[str, str]:
        """Return the macros that Kernel Tuner gives a kernel, beside its parameters.

        Where the hashes must stay, a size is given only to `code` that may use it.
        """
        defines = dict.fromkeys(_BLOCK_SIZES, "1")
        for name, size in zip([*_BLOCK_SIZES, *_GRID_SIZES], [*self._local, *self._grid], strict=True):
            is_used = re.search(rf"\b{name[:-1]}({name[-1]}\b|\s*##)", code)
            if self._counts_blocks or is_used:
                defines[name] = size
        defines["kernel_tuner"] = "1"
        return {name: text for name, text in defines.items() if name not in self._parameters}

    def _grid_counts_groups(self) -> bool:
        if self._kernel.is_for_kernel_tuner:
            return True
        if self._kernel.GlobalSizeType is None:
            return self._counts_blocks
        return not self._kernel.states_work_items

    def _local_size(self) -> list[str]:
        """Return an expression for each of the three axes."""
        kernel = self._kernel
        has_block_sizes = any(name in self._parameters for name in _BLOCK_SIZES)
        if kernel.LocalSize and not (kernel.is_for_kernel_tuner and has_block_sizes):
            return kernel.LocalSize.as_list()
        sizes = ["1", "1", "1"]
        if kernel.is_for_kernel_tuner and self._counts_blocks:
            sizes = list(_USUAL_BLOCK)
        for axis, name in enumerate(_BLOCK_SIZES):
            if name in self._parameters:
                sizes[axis] = name
        return sizes

    def _grid_size(self) -> list[str]:
        """In Kernel Tuner's dialect, that is the number of groups: the problem's size over its divisors."""
        kernel = self._kernel
        if not kernel.is_for_kernel_tuner:
            if not kernel.GlobalSize:
                raise InputError(f"{self._where}.GlobalSize: this is missing, and so is ProblemSize")
            return kernel.GlobalSize.as_list()
        extents = [*kernel.ProblemSize, "1", "1"]
        grid = []
        for axis, listed in enumerate([kernel.GridDivX, kernel.GridDivY, kernel.GridDivZ]):
            product = " * ".join(f"({divisor})" for divisor in self._divisors(listed, self._local[axis]))
            grid.append(f"ceil_div({extents[axis]}, {product})")
        return grid

    def _divisors(self, listed: list[str] | None, local: str) -> list[str]:
        if listed:
            return listed
        if self._counts_blocks and local.isdecimal():  # Kernel Tuner divides only by a block size that is tuned.
            return ["1"]
        return [local]
