"""The keys of a T1 file that tunefleet reads. The format allows others, and old files spell them in another case."""

import difflib
import json
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from tunefleet.core.errors import InputError
from tunefleet.workloads.readers.limits import require_within_limits
from tunefleet.workloads.readers.tables import AnyCase, OneOrMore, Term, Terms, Texts, explain


class Part(BaseModel):
    model_config = ConfigDict(defer_build=True)
    unread: ClassVar[tuple[str, ...]] = ()
    """Keys of the format that look like ours, and are not."""

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = {name.lower(): name for name in [*cls.model_fields, *cls.unread]}
        spelt = {}
        for key, value in given.items():
            if key.lower() not in known:
                _refuse_misspelling(key, known)
            elif value is not None:
                spelt[known[key.lower()]] = value
        return spelt


def _refuse_misspelling(key: str, known: dict[str, str]) -> None:
    """`known` has each key by its lower-case form."""
    if near := difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.8):
        raise ValueError(f"unknown key {key!r}. Did you mean {known[near[0]]!r}?")


def _as_expression(values: Any) -> str:
    """The format wants a list's text, but some files have the list itself."""
    if isinstance(values, str):
        return values
    return repr(values)


class Parameter(Part):
    Name: str
    Type: Annotated[Literal["int", "uint", "float", "bool", "string"], AnyCase] | None = None
    Values: Annotated[str, BeforeValidator(_as_expression)]
    Default: Annotated[list[bool | int | float | str], OneOrMore] = []


class Condition(Part):
    Expression: Term


class SpacePart(Part):
    TuningParameters: list[Parameter]
    Conditions: list[Condition] = []


class Limit(Part):
    Type: Annotated[Literal["tuningduration", "configurationcount", "configurationfraction"], AnyCase]
    BudgetValue: Annotated[float, Field(gt=0, lt=1e18)]


class Sizes(Part):
    X: Term = "1"
    Y: Term = "1"
    Z: Term = "1"

    def as_list(self) -> list[str]:
        return [self.X, self.Y, self.Z]


class Filled(Part):
    """The keys that say how an argument, or its reference, gets its values."""

    Name: str = ""
    FillType: (
        Annotated[Literal["constant", "random", "generator", "binaryraw", "script", "binaryhdf"], AnyCase] | None
    ) = None
    FillValue: int | float | None = None
    DataSource: Term = ""
    RandomSeed: Annotated[int, Field(ge=0)] | None = None


class ArgumentPart(Filled):
    unread = ("TypeSize",)
    Type: Annotated[str, AnyCase]
    MemoryType: Annotated[Literal["scalar", "vector", "local", "symbol"], AnyCase]
    AccessType: Annotated[Literal["readonly", "writeonly", "readwrite"], AnyCase] = "readwrite"
    MemType: Annotated[Term, AnyCase] = ""
    Size: Term | None = None
    Output: bool = False


class Reference(Filled):
    TargetName: str
    ValidationThreshold: Annotated[float, Field(ge=0, lt=1e300, allow_inf_nan=False)] | None = None
    ValidationMethod: Annotated[
        Literal["absolutedifference", "sidebysidecomparison", "sidebysiderelativecomparison"], AnyCase
    ] = "sidebysidecomparison"


class KernelPart(Part):
    unread = ("LocalSizeType",)
    Language: str = ""
    KernelName: str = ""
    KernelTypeNames: Terms = []
    KernelFile: str = ""
    GlobalSize: Sizes | None = None
    LocalSize: Sizes | None = None
    GlobalSizeType: Annotated[Literal["opencl", "cuda", "hip", "vulkan"], AnyCase] | None = None
    SharedMemory: Term = "0"
    CompilerOptions: Texts = []
    ProblemSize: Annotated[Terms, Field(max_length=3)] = []
    GridDivX: Terms | None = None
    GridDivY: Terms | None = None
    GridDivZ: Terms | None = None
    Arguments: list[ArgumentPart] = []
    ReferenceArguments: list[Reference] = []

    @property
    def is_for_kernel_tuner(self) -> bool:
        return bool(self.ProblemSize)

    @property
    def states_work_items(self) -> bool:
        """Whether the file says that its `GlobalSize` counts them, and not groups."""
        return self.GlobalSizeType == "opencl"


class T1File(Part):
    ConfigurationSpace: SpacePart
    KernelSpecification: KernelPart = Field(default_factory=KernelPart)
    Budget: Annotated[list[Limit], OneOrMore] = []


def parse_t1(text: str, origin: str) -> T1File:
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin}: this is not valid JSON: {error}") from None
    if isinstance(document, dict) and document.keys() & {"results", "cache"}:
        raise InputError(f"{origin}: this holds results and is no workload. `tune import` reads it.")
    require_within_limits(document, origin)
    try:
        return T1File.model_validate(document)
    except ValidationError as invalid:
        raise explain(invalid, origin) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and table[key] != value:
            raise ValueError(f"the key {key!r} is given twice")
        table[key] = value
    return table
