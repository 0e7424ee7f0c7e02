"""The keys of a workload file and their types."""

import math
import re
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    field_validator,
    model_validator,
)

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.values import Value

_KEYS_WITH_EXPRESSIONS = ("constraints", "requires", "score", "problem_constraints")


def _value(item: Any) -> Value:
    if not isinstance(item, bool | int | float | str):
        raise ValueError("expected a number, a boolean or a string")
    if isinstance(item, float) and not math.isfinite(item):
        raise ValueError("expected a finite number")
    return item


def _values(item: Any) -> list[Value] | str:
    """A parameter has a list, one value, or the text of an expression."""
    if isinstance(item, str):
        return item
    return [_value(value) for value in as_list(item)]


def _term(item: Any) -> str:
    if isinstance(item, float) and not math.isfinite(item):
        return f"float('{item}')"
    return str(_value(item))


def _identifier(item: Any) -> str:
    if not isinstance(item, str) or not re.fullmatch(r"[A-Za-z_]\w*", item, re.ASCII):
        raise ValueError(f"{item!r} is not a name: use letters, digits and _, and start with a letter")
    return item


def as_list(item: Any) -> list[Any]:
    return item if isinstance(item, list) else [item]


def _lower_case(item: Any) -> Any:
    if isinstance(item, str):
        return item.strip().lower()
    return item


Constant = Annotated[Value, PlainValidator(_value)]
Term = Annotated[str, PlainValidator(_term)]
"""A number or an expression, as the text of an expression."""
Name = Annotated[str, PlainValidator(_identifier)]
OneOrMore = BeforeValidator(as_list)
AnyCase = BeforeValidator(_lower_case)
Terms = Annotated[list[Term], OneOrMore]
Texts = Annotated[list[str], OneOrMore]


class Table(BaseModel):
    """Its keys may be in any letter case, and an unknown one is an error."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        folded = {key.lower().replace("-", "_"): value for key, value in given.items()}
        if len(folded) < len(given):
            raise ValueError("a key is given twice, in two spellings")
        return folded


class KernelTable(Table):
    source: Texts = []
    generator: str | None = None
    compiler: str = ""
    link: Texts = []
    returns: Name | None = None
    arrays: Annotated[str, AnyCase] | None = None
    language: Annotated[str, AnyCase] | None = None
    function: str | None = None
    flags: Texts | None = None
    include_dirs: Texts = []
    libraries: Texts = []
    defines: dict[Name, Term] = {}


def _word(item: Any) -> str:
    if isinstance(item, bool) or not isinstance(item, int | float | str):
        raise ValueError("expected a string")
    if "\0" in str(item):
        raise ValueError("a program cannot be given a NUL character")
    return str(item)


def _never_a_shell(item: Any) -> Any:
    if isinstance(item, str):
        raise ValueError('give a list of words, as in ["./bench", "--size", "{n}"]. No shell reads it')
    return item


Word = Annotated[str, PlainValidator(_word)]
Words = Annotated[list[Word], BeforeValidator(_never_a_shell)]


class CommandTable(Table):
    run: Annotated[Words, Field(min_length=1)]
    build: Words = []
    env: dict[str, Word] = {}
    files: Annotated[list[Word], OneOrMore] = []
    metrics: dict[Name, str] = {}
    expect: str | None = None
    outputs: Annotated[list[Word], OneOrMore] = []
    format: Annotated[Literal["google-benchmark"], AnyCase] | None = None


def _table_with(key: str) -> BeforeValidator:
    """Let a string stand for a table that has only this key."""

    def as_table(item: Any) -> Any:
        if isinstance(item, str):
            return {key: item}
        return item

    return BeforeValidator(as_table)


class RulesTable(Table):
    min_iter: Term | None = None
    min_pow2_iter: Term | None = None
    max_iter: Term | None = None
    max_thread_group: Term | None = None
    iter_unit: Terms | None = None
    unroll_unit: Terms | None = None
    extra_iter: Terms | None = None


class BlockingCheckTable(Table):
    require: Term
    optional: bool = False


BlockingChecks = Annotated[list[Annotated[BlockingCheckTable, _table_with("require")]], OneOrMore]


class SchemeTable(Table):
    scheme: str
    when: Term | None = None
    rules: dict[str, RulesTable] = {}
    checks: BlockingChecks = []


class BlockingTable(Table):
    shape: dict[str, Term]
    simd: Term = "1"
    schemes: Annotated[list[Annotated[SchemeTable, _table_with("scheme")]], OneOrMore, Field(min_length=1)]
    tune_level: Term = "0"
    rules: dict[str, RulesTable] = {}
    checks: BlockingChecks = []
    extra: Texts = []


class SpaceTable(Table):
    blocking: BlockingTable | None = None
    score: Term | None = None
    parameters: dict[Name, Annotated[list[Value] | str, PlainValidator(_values)]] = {}
    constraints: Terms = []
    requires: Terms = []
    default: dict[str, Constant] = {}

    @field_validator("parameters", mode="before")
    @classmethod
    def _refuse_stray_keys(cls, given: Any) -> Any:
        """In TOML, a key that is typed below the list of parameters is one of them."""
        if not isinstance(given, dict):
            return given
        for key, values in given.items():
            has_text = any(isinstance(value, str) for value in as_list(values))
            is_stray_expression = key in _KEYS_WITH_EXPRESSIONS and has_text
            is_stray_table = key in cls.model_fields and isinstance(values, dict)
            if is_stray_expression or is_stray_table:
                home = "under [space]" if key in cls.model_fields else "at the top of the file"
                raise ValueError(f"{key} belongs {home}, not among the parameters")
        return given


def _scalar(item: Any) -> str:
    """A vector is a list, and so is a complex number."""
    if isinstance(item, list):
        parts = ", ".join(map(_scalar, item))
        return f"[{parts}]"
    return _term(item)


def _by_value(item: Any) -> Any:
    """Return an expression's text or, for a struct, a table of such."""
    if isinstance(item, dict):
        return {name: _by_value(value) for name, value in item.items()}
    return _scalar(item)


class SizesTable(Table):
    global_: Annotated[Terms, Field(alias="global", max_length=3)] = []
    local: Terms = []
    grid: Annotated[Terms, Field(max_length=3)] = []
    block: Annotated[Terms, Field(max_length=3)] = []
    shared_bytes: Term | None = None
    function: str | None = None
    arguments: Texts | None = None


class LaunchTable(SizesTable):
    when: Term | None = None
    timed: bool = True
    repeat: Term | None = None
    values: dict[Name, Annotated[str, PlainValidator(_scalar)]] = {}
    swap: Texts = []
    defines: dict[Name, Term] = {}


class ReferenceKernelTable(KernelTable, SizesTable):
    pass


class RangeTable(Table):
    low: Term
    high: Term


def _fill(item: Any) -> RangeTable | str:
    if not isinstance(item, dict):
        return _term(item)
    if sorted(map(str.lower, item)) != ["high", "low"]:
        raise ValueError("a range is written as { low = 0, high = 1 }")
    return RangeTable.model_validate(item)


class ArgumentTable(Table):
    name: Name
    type: str
    value: Annotated[Any, PlainValidator(_by_value)] = None
    null: bool = False
    shape: Annotated[Terms, Field(min_length=1)] | None = None
    access: Annotated[Literal["in", "out", "inout", "scratch", "local", "constant"], AnyCase] = "in"
    fill: Annotated[RangeTable | str, PlainValidator(_fill)] | None = None
    align: Term | None = None
    overread: Term | None = None
    order: Annotated[Literal["c", "f"], AnyCase] = "c"
    check: bool = True
    compare: Annotated[Literal["ordered", "unordered"], AnyCase] = "ordered"
    valid: Term | None = None
    rtol: Term | None = None
    atol: Term | None = None


class CheckTable(Table):
    reference: str | None = None
    verify: str | None = None
    kernel: ReferenceKernelTable | None = None
    rtol: Term | None = None
    atol: Term | None = None
    sizes: Annotated[list[dict[str, Annotated[list[Constant], OneOrMore]]], OneOrMore] = []


class WorkTable(Table):
    flops: Term | None = None
    bytes: Term | None = None
    elements: Term | None = None


class ObjectiveTable(Table):
    minimise: Texts | None = None
    maximise: Texts | None = None
    minimize: Texts | None = None
    maximize: Texts | None = None
    require: Texts | None = None
    _order: list[str] = []

    @model_validator(mode="wrap")
    @classmethod
    def _note_order(cls, given: Any, validate: Callable[[Any], "ObjectiveTable"]) -> "ObjectiveTable":
        table = validate(given)
        table._order = [key.lower() for key in given]
        return table

    def in_order(self) -> dict[str, list[str]]:
        """Return its keys as the file has them, since the first objective decides the best of a front."""
        return {key: getattr(self, key) for key in self._order}


class WorkloadFile(Table):
    name: Annotated[str, Field(min_length=1)] | None = None
    description: str = ""
    files: Texts = []
    kernel: KernelTable | None = None
    command: CommandTable | None = None
    problem: dict[Name, Constant] = {}
    problems: Annotated[list[dict[str, Constant]], OneOrMore] = []
    problem_constraints: Terms = []
    call_of: str = ""
    types: dict[Name, Annotated[dict[Name, str], Field(min_length=1)]] = {}
    derived: dict[Name, Term] = {}
    space: SpaceTable = Field(default_factory=SpaceTable)
    launch: Annotated[list[LaunchTable], OneOrMore] = []
    arguments: Annotated[list[ArgumentTable], OneOrMore] = []
    check: CheckTable = Field(default_factory=CheckTable)
    work: WorkTable = Field(default_factory=WorkTable)
    metrics: dict[Name, Term] = {}
    objective: ObjectiveTable = Field(default_factory=ObjectiveTable)


def validate(document: dict[str, Any], origin: str) -> WorkloadFile:
    try:
        file = WorkloadFile.model_validate(document)
    except ValidationError as invalid:
        raise explain(invalid, origin) from None
    missing = [key for key in ("kernel", "arguments") if key not in file.model_fields_set]
    if missing and not file.command:
        raise InputError("\n".join(f"{origin}: {key}: this key is required" for key in missing))
    return file


def explain(invalid: ValidationError, origin: str) -> InputError:
    """Return pydantic's first few complaints in our own words."""
    # A misspelt key is also a missing one, and the misspelling is the cause.
    errors = sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    lines = [f"{origin}: {_complaint(error)}" for error in errors[:5]]
    return InputError("\n".join(lines))


def _complaint(error: Mapping[str, Any]) -> str:
    place = [step for step in error["loc"] if step != "[key]"]
    key = _dotted(place)
    match error["type"]:
        case "extra_forbidden" if key in SpaceTable.model_fields:
            return f"{key}: unknown key. Did you mean space.{key}?"
        case "extra_forbidden":
            return f"{key}: unknown key. {suggest(place[-1], _keys_at(place[:-1]))}"
        case "missing":
            return f"{key}: this key is required"
        case "model_type" | "dict_type":
            return f"{key}: expected a table, not {error['input']!r:.60}"
    cause: str = error["msg"].removeprefix("Value error, ")
    if not isinstance(error["input"], dict):
        cause += f" (found {error['input']!r:.60})"
    if not key:
        return cause
    return f"{key}: {cause}"


def _dotted(place: list[Any]) -> str:
    """Return keys and indices in the form `arguments[0].name`."""
    text = ""
    for step in place:
        if isinstance(step, int):
            text += f"[{step}]"
        else:
            text += f".{step}"
    return text.removeprefix(".")


def _keys_at(place: list[Any]) -> list[str]:
    table: type[Table] = WorkloadFile
    for step in place:
        if step in table.model_fields:
            table = _table_in(table.model_fields[step].annotation) or table
    return [field.alias or name for name, field in table.model_fields.items()]


def _table_in(annotation: Any) -> type[Table] | None:
    """Return the table that a type such as `list[LaunchTable] | None` holds."""
    if isinstance(annotation, type) and issubclass(annotation, Table):
        return annotation
    for inner in typing.get_args(annotation):
        if table := _table_in(inner):
            return table
    return None
