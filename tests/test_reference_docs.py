"""The signatures and attributes that docs/python.md shows are those of the code."""

import ast
import dataclasses
import inspect
import os
import re
import typing
from collections import abc
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow
import pytest

import tunefleet
from tunefleet.core.aims import Aims
from tunefleet.core.results import Status
from tunefleet.reports.comparison import Comparison
from tunefleet.search.space.axes import Axis

PAGE = Path(__file__).parents[1] / "docs/python.md"
STUBS = ast.parse("".join(re.findall(r"^```pyi\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL))).body
DEFINITIONS = {node.name: node for node in STUBS if isinstance(node, ast.FunctionDef | ast.ClassDef)}
PUBLIC = {name: getattr(tunefleet, name) for name in tunefleet.__all__}


def types_of(definition):
    """`Comparison` is imported lazily by the function that returns it, so its annotation needs help."""
    return typing.get_type_hints(definition, localns=PUBLIC | {"Comparison": Comparison})


def records_in(annotation):
    """Yield the dataclasses that a value of this type may be or hold. What a workload holds is internal."""
    if dataclasses.is_dataclass(annotation) and annotation is not tunefleet.Workload:
        yield annotation
        parts = types_of(annotation).values()
    else:
        parts = typing.get_args(annotation)
    for part in parts:
        yield from records_in(part)


def reachable_records():
    """Return, by name, the dataclasses that a user can get from a public function or class."""
    returned = [types_of(public)["return"] for public in PUBLIC.values() if inspect.isfunction(public)]
    return {record.__name__: record for root in [*PUBLIC.values(), *returned] for record in records_in(root)}


RECORDS = reachable_records()
REAL = PUBLIC | RECORDS


def as_documented(name):
    """Run the page's definition of a name, with the real classes in its annotations."""
    scope = vars(abc) | REAL | {"Any": typing.Any, "Literal": typing.Literal}
    scope |= {"os": os, "Path": Path, "pyarrow": pyarrow, "Status": Status}
    scope |= {"datetime": datetime, "timedelta": timedelta}
    scope |= {"Unpack": typing.Unpack, "Aims": Aims}
    aliases = [node for node in STUBS if isinstance(node, ast.Assign)]
    exec(compile(ast.Module(aliases, []), PAGE, "exec"), scope)
    defined = {}
    exec(compile(ast.Module([DEFINITIONS[name]], []), PAGE, "exec"), scope, defined)
    return defined[name]


def assert_same_signature(documented, real):
    def parameters(function):
        return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]

    assert parameters(documented) == parameters(real), real
    documented_types = types_of(documented)
    real_types = types_of(real)
    if real_types["return"] is typing.Any:  # Arrow has no type stubs, so the page can say more than the code.
        real_types["return"] = pyarrow.Table
    assert documented_types == real_types, real


def attribute_types(real):
    """Return the types of a class's fields and public properties."""
    types = {}
    if dataclasses.is_dataclass(real):
        declared = types_of(real)
        types = {field.name: declared[field.name] for field in dataclasses.fields(real)}
    for name, member in vars(real).items():
        if isinstance(member, property) and not name.startswith("_"):
            types[name] = types_of(member.fget)["return"]
    return types


def test_the_page_defines_every_public_name_and_every_record_and_no_other():
    assert set(DEFINITIONS) == set(REAL)


@pytest.mark.parametrize("name", [name for name, real in REAL.items() if inspect.isfunction(real)])
def test_a_function_has_the_signature_shown(name):
    assert_same_signature(as_documented(name), REAL[name])


@pytest.mark.parametrize("name", [name for name, real in REAL.items() if inspect.isclass(real)])
def test_a_class_has_the_bases_and_methods_shown(name):
    documented = as_documented(name)
    assert all(issubclass(REAL[name], base) for base in documented.__bases__)
    for node in DEFINITIONS[name].body:
        if isinstance(node, ast.FunctionDef):
            assert_same_signature(getattr(documented, node.name), getattr(REAL[name], node.name))


@pytest.mark.parametrize("name", [*RECORDS, "Generator"])
def test_all_fields_are_shown_and_all_attributes_shown_have_their_types(name):
    real = REAL[name]
    documented = types_of(as_documented(name))
    existing = attribute_types(real)
    assert documented == {attribute: existing.get(attribute) for attribute in documented}
    if name in RECORDS:
        assert {field.name for field in dataclasses.fields(real)} <= set(documented)


def test_a_strategy_and_its_space_have_the_attributes_shown():
    class Idle(tunefleet.Strategy):
        def propose(self):
            return None

    space = tunefleet.Space([Axis.of("A", [1, 2])])
    for name, instance in {"Space": space, "Strategy": Idle(space, 0)}.items():
        for attribute, annotation in types_of(as_documented(name)).items():
            assert isinstance(getattr(instance, attribute), typing.get_origin(annotation) or annotation), attribute
