"""Decides which config a call gets. If a winners file has it, nothing that is slow to load is imported."""

import os

from tunefleet.autotuning.call import KEY
from tunefleet.autotuning.request import Request
from tunefleet.core.errors import InputError, TuneError, suggest
from tunefleet.core.files import Location
from tunefleet.core.values import Config
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.reports.winners.entries import Entry, require_workload
from tunefleet.reports.winners.file import is_winners_file, read_winners
from tunefleet.workloads.languages import find_language

_MODES = ("tune", "lookup", "require")
_USUAL_STORE = "tune-results"


def choose(request: Request) -> Config:
    """Return the config as a store has it."""
    mode = _mode()
    call = request.call
    given = request.wishes.store or os.environ.get("TUNE_STORE") or _USUAL_STORE
    entries = []
    store = given
    if is_winners_file(given):
        entries = _entries_for_here(request, given)
        store = _store_beside_file()
    for entry in entries:
        if entry.won and entry.files_hash == request.version and entry.problem.get(KEY) == call.key:
            return entry.config
    if mode == "require" and is_winners_file(given):
        raise _no_winner(request, given)

    from tunefleet.autotuning.session import Session

    with Session(request, store) as session:
        if winner := session.winner():
            return winner
        if mode == "require":
            raise _no_winner(request, given)
        return session.stand_in(entries) if mode == "lookup" else session.tune()


def _mode() -> str:
    mode = os.environ.get("TUNE_MODE", "").strip().lower() or "tune"
    if mode not in _MODES:
        raise InputError(f"TUNE_MODE cannot be {mode!r}. {suggest(mode, _MODES)}")
    return mode


def _store_beside_file() -> Location:
    """A winners file is only read. What it lacks is tuned into a store, from which it can be exported."""
    store = os.environ.get("TUNE_STORE")
    return store if store and not is_winners_file(store) else _USUAL_STORE


def _no_winner(request: Request, store: Location) -> TuneError:
    return TuneError(
        f"TUNE_MODE is require, but {store} has no winner of {request.wishes.name}, as it is now and on this device, "
        f"for {request.call.key}. Call it once with TUNE_MODE=tune."
    )


def _entries_for_here(request: Request, file: Location) -> list[Entry]:
    """A file that is not there has none: it is written only after the first winners are found."""
    if not os.path.exists(os.path.expanduser(file)):
        return []
    winners = read_winners(file)
    if winners.workload != request.wishes.name and not request.wishes.store:
        return []  # TUNE_STORE holds for all of a program's functions.
    require_workload(winners, request.wishes.name, file)
    classes = {name for name, facts in winners.devices.items() if request.call.lies_on(facts["kind"], facts["name"])}
    machine = ThisMachine(find_language("python").variants[request.call.library])
    here = set(filter(machine.has, classes))
    return [entry for entry in winners.entries if entry.device_class in here and entry.cache == "warm"]
