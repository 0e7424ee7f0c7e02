"""Finding the config to use in a winners file. Without a workload, this imports nothing that is slow to load."""

from collections.abc import Mapping
from typing import Any

from tunefleet.core.errors import InputError, TuneError, suggest
from tunefleet.core.values import Problem, Wanted
from tunefleet.lookup.choice import Choice, Question, no_answer, origin_of
from tunefleet.naming import names_files, require_own_name
from tunefleet.reports.winners.entries import (
    Entry,
    Winners,
    arrays_for,
    launches_for,
    macros_for,
    nearest_first,
    require_objective,
)
from tunefleet.reports.winners.file import read_winners
from tunefleet.storage.device_classes import cores_of, family_of, matching_classes
from tunefleet.workloads.assignments import known_name, like
from tunefleet.workloads.languages import find_language

_KINDS = ("all", "cpu", "gpu", "other")


def best_in_file(question: Question) -> Choice:
    assert question.store
    if question.portable:
        raise InputError("--portable needs the trials of a store, and a winners file has none")
    winners = read_winners(question.store)
    entries = _of_device(winners, question)
    if names_files(question.workload, winners):
        from tunefleet.lookup.file_checks import best_for_workload

        return best_for_workload(question, winners, entries)
    require_own_name(question.workload, winners, question.store)
    if question.exact and question.workload not in (None, winners.workload):
        raise InputError(f"--exact: there is no file {question.workload} to compare the winners with")
    if question.verify:
        raise InputError("--verify runs the kernel, so it needs the workload's file")
    if question.aims:
        _require_same_aims(question, winners)
    problem = _problem(winners, question.problem)
    entry = next(nearest_first(entries, problem), None)
    if entry is None:
        raise no_answer(question.store, problem)
    return _choice(entry, winners, problem)


def _require_same_aims(question: Question, winners: Winners) -> None:
    from tunefleet.search.objectives import Objective
    from tunefleet.workloads.aims import overridden

    own = Objective.from_json(winners.aims)
    asked = overridden(own, question.aims)
    if str(asked) != str(own):
        require_objective(winners, "" if asked.is_plain else str(asked), question.store)


def _problem(winners: Winners, given: Wanted) -> Problem:
    if not isinstance(given, Mapping):
        raise InputError(f"problem is one mapping from names to values, unlike {given!r:.60}")
    problem = winners.in_order(winners.problem)
    for typed, value in given.items():
        name = known_name(str(typed), problem, "--problem")
        values: Any = value if isinstance(value, list | tuple | range) else [value]
        if len(values) != 1:
            raise InputError("--problem: this command takes one value for each name")
        problem[name] = like(values[0], problem[name], f"--problem {name}")
    return problem


def _of_device(winners: Winners, question: Question) -> list[Entry]:
    """Return the entries of one device class. A device's name needs no probe; a kind, or none, means this machine's."""
    entries = [entry for entry in winners.entries if entry.cache == question.cache]
    kinds = {entry.device_class: winners.devices[entry.device_class]["kind"] for entry in entries}
    if not kinds:
        raise TuneError(f"{question.store} has no winner that was timed {question.cache}")
    wish = (question.device or "all").strip()
    classes = matching_classes(kinds, wish)
    if not classes:
        raise TuneError(
            f"{question.store} has no winner on {wish}. {suggest(wish, {entry.device for entry in entries})}"
        )
    is_named = wish.lower() not in _KINDS
    if not is_named or len(set(map(family_of, classes))) > 1:
        classes = _classes_here(winners, classes)
    by_class = {name: [entry for entry in entries if entry.device_class == name] for name in classes}
    # As a store does, take a GPU before the CPU, then a class that has this problem, then the fewest cores.
    ranks = {
        name: (kinds[name] != "gpu", _lack(own, winners, question), cores_of(name), name)
        for name, own in by_class.items()
    }
    return by_class[min(ranks, key=ranks.__getitem__)]


def _lack(entries: list[Entry], winners: Winners, question: Question) -> int:
    """Return 0 if one of them has won for the problem, 1 if one only serves it, and else 2."""
    try:
        problem = _problem(winners, question.problem)
    except InputError:  # The workload may have gained that name.
        return 2
    nearest = next(nearest_first(entries, problem), None)
    if nearest is None:
        return 2
    return 0 if nearest.won and nearest.problem == problem else 1


def _classes_here(winners: Winners, classes: set[str]) -> set[str]:
    """Raises InputError, with a list of them, if none is this machine's."""
    from tunefleet.devices.worker.this_machine import ThisMachine

    machine = ThisMachine(winners.device_language)
    if not any(map(machine.has, classes)):
        machine.probe_again()
    if local := set(filter(machine.has, classes)):
        return local
    heading = "no device in the winners file is this machine's. Tune here, or name one with --device:"
    raise InputError("\n  ".join([heading, *sorted(classes)]))


def _choice(entry: Entry, winners: Winners, problem: Problem) -> Choice:
    language = find_language(winners.language)
    return Choice(
        workload=winners.workload,
        problem=problem,
        device=entry.device,
        device_class=entry.device_class,
        config=winners.in_order(entry.config),
        defines=macros_for(entry.defines, problem),
        flags=entry.flags,
        launches=launches_for(entry, problem, language.counts_blocks),
        language=language.plain_name,
        compiler=entry.compiler,
        sources=entry.sources,
        link=entry.link,
        generated=entry.generated,
        arrays=arrays_for(entry, problem),
        **origin_of(entry, winners, problem),
    )
