"""The files that a command's words name by a relative path."""

import itertools
import math
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from tunefleet.core.errors import InputError
from tunefleet.core.values import Problem, Value
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.commands import Command, filled, names_in
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.gather import gather_python
from tunefleet.workloads.model import Workload
from tunefleet.workloads.templates import PLACEHOLDER

_MOST_SPELLINGS = 10_000
_SIGN_OF_A_PATH = re.compile(r"\w/|\.[A-Za-z]")

Lists = Mapping[str, Sequence[Value]]


def path_templates(command: Command) -> list[str]:
    """A path may be a whole word, or the value of an option such as --input=PATH.

    Beside a build, a word may name what that makes, and an old copy would be taken for up to date.
    """
    words = command.build[:1] or command.run
    return list(dict.fromkeys(part for word in words for part in (word, word.partition("=")[2])))


def spellings(template: str, lists: Lists, scope: Scope) -> Iterator[str]:
    """Yield the template with each combination of these parameters' values, unless there are too many."""
    if math.prod(map(len, lists.values())) > _MOST_SPELLINGS:
        return
    for values in itertools.product(*lists.values()):
        with suppress(InputError):  # A derived value need only exist for the valid configs.
            yield filled(template, scope.bind(dict(zip(lists, values, strict=True))))


def take_named(bundle: Bundle, path: str, outputs: Collection[str]) -> list[str]:
    """Take in the file, if there is one, and the modules that it imports. Return their names."""
    if not path or posixpath.isabs(path) or is_output(bundle.name(path), outputs):
        return []
    name = bundle.find(path)
    if name is None:
        return []
    if name.endswith(".py"):
        with suppress(InputError):  # It may be for another Python than ours.
            return list(gather_python(bundle, path, name))
    return [name]


def is_output(name: str, outputs: Collection[str]) -> bool:
    patterns = (".*".join(map(re.escape, PLACEHOLDER.split(output)[::2])) for output in outputs)
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def files_named_for(workload: Workload, problem: Problem) -> list[str]:
    """Take in the files that the command names for this problem, and return the names of those that are not common."""
    if not workload.command or not workload.common_files:
        return []
    scope = Scope({**problem, **DeviceFacts().names()}, workload.derived)
    names = set()
    for template in path_templates(workload.command):
        for path in _paths_for(workload, template, scope):
            names.update(take_named(workload.bundle, path, workload.check.files))
    return sorted(names - workload.common_files)


def _paths_for(workload: Workload, template: str, scope: Scope) -> Iterator[str]:
    parameters = workload.space.parameters
    placeholders = names_in([template])
    if all(isinstance(parameters.get(name), tuple) for name in placeholders):
        return  # These are the same for every problem.
    tuned = sorted(scope.inputs(placeholders).intersection(workload.space.names))
    if tuned and not _SIGN_OF_A_PATH.search(PLACEHOLDER.sub(" ", template)):
        return  # Most such words are numbers, and to try them all for every problem would be slow.
    lists = {name: _values(parameters.get(name, ()), scope) for name in tuned}
    yield from spellings(template, lists, scope)


def _values(listed: tuple[Value, ...] | Expression, scope: Scope) -> Sequence[Value]:
    if not isinstance(listed, Expression):
        return listed
    try:
        values = listed.evaluate(scope)
    except InputError:  # This is reported when the space is built.
        return []
    return values if isinstance(values, list) else [values]
