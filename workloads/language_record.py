"""What is known of a language outside its back end. `languages.py` has the table of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


def _no_flags(*_: object) -> list[str]:
    return []


@dataclass(frozen=True)
class DriverTraces:
    """What changes whenever a driver or compiler does. Until then, a note of the last probe can be trusted.

    `variables` are the starts of environment variables' names. `programs` are commands, and `paths` are patterns,
    which are also tried inside Python's environment. Both may hold `$VARIABLE`.
    """

    variables: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()


@dataclass(frozen=True)
class Language:
    """What readers, placement and lookups must know about one kind of kernel."""

    name: str
    """As `kernel.language` and the store spell it."""
    title: str
    """As messages spell it."""
    suffixes: tuple[str, ...]
    """Of its source files, the usual one first."""
    launch: Literal["grid", "call"]
    backend: str
    """Its `Backend`, as "module:Class"."""
    install_hint: str
    """What to do where no device works."""
    options: tuple[str, ...] = ()
    """Which it takes of `libraries`, `link`, `compiler`, `returns`, `shared_bytes`, and `local` and `constant` arrays.

    With `templates`, a function may be a template's instance or lie in a namespace, and with `modules` in a module.
    """
    include_pattern: str = ""
    """Matches a statement of its own that includes a file, whose name is the first group."""
    counts_blocks: bool = False
    """Whether its users launch a grid of blocks, and must choose the block's size."""
    header_flags: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Its compiler's other spellings of `-I` and `-include`, if that compiler cannot tell which files it has read."""
    implied_flags: Callable[[str, str], list[str]] = _no_flags
    """From a kernel's text and all the text that may become flags, to the flags that it cannot do without."""
    default_flags: Callable[[Sequence[str]], list[str]] = _no_flags
    """From a config's flags, to those that go before them."""
    quote: Callable[[str], str] = str
    """Spells one option as a program must hand it to the compiler."""
    quote_for_command: Callable[[str], str] = str
    """Spells one option as the compiler's command line needs it, before the shell's own quotes."""
    idle_flags: tuple[str, ...] = ()
    """Flags that change no kernel, and that the back end's compiler would refuse. They are dropped."""
    packages: tuple[str, ...] = ()
    """The Python packages that its back end needs. A job records their versions."""
    driver_traces: DriverTraces | None = None
    """With none, every lookup probes the devices."""
    is_host_code: bool = False
    """Whether a kernel is a function of the host's, which starts its own threads."""
    keeps_state: bool = False
    """Whether a kernel can keep values of its own from one launch to the next."""
    usual_facts: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The facts of its devices that differ from the generic ones, for where there is no device to ask."""
    target_pattern: str = ""
    """Matches the architectures that it can be built for without a device."""
    target_shared_kib: Mapping[str, int] = field(default_factory=dict, compare=False)
    """The most shared memory of a block, for the architectures that have more than `usual_facts` says."""
    metrics: tuple[str, ...] = ()
    """Those that its back end gives of every config."""
    can_be_metered: bool = False
    """Whether its programs can `repeat` their launches for an energy meter."""
    comes_installed: bool = False
    """Whether tunefleet brings a driver along, so that an installation without a working one is broken."""
    is_seldom_installed: bool = False
    """Whether most machines do without its compiler."""
    gpu_is_optional: bool = False
    """Whether it runs on the CPU unless `--device` asks for a GPU."""
    variants: Mapping[str, str] = field(default_factory=dict, compare=False)
    """For each kind of `kernel.arrays`, the usual one first, the language whose devices run such a kernel."""
    grid_variant: str = ""
    """If its functions are called, but some can be launched on a grid: the language whose devices run those."""
    lenders: tuple[str, ...] = ()
    """The languages whose GPUs it borrows."""

    @property
    def imports_modules(self) -> bool:
        """Whether its source is a Python module, which is imported and not compiled."""
        return bool(self.variants)

    @property
    def plain_name(self) -> str:
        """What a workload calls it, whichever variant it is."""
        return next(iter(self.variants.values()), self.name)
