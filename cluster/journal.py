"""Turns a study's results into the store's rows."""

from collections.abc import Callable

from tunefleet.cluster.studies import StudySetup
from tunefleet.search.errors import InputError
from tunefleet.search.trials import Status, Trial
from tunefleet.search.verdict import Winner
from tunefleet.storage.jobs import now
from tunefleet.storage.schemas import to_json
from tunefleet.storage.writer import JobWriter

_COMPARED = (Status.OK, Status.WRONG_RESULT)


class StoreJournal:
    def __init__(
        self, setup: StudySetup, writer: JobWriter, notice: Callable[[str], None], fresh: bool = False
    ) -> None:
        self._fresh = fresh
        self._setup, self._writer, self._notice = setup, writer, notice
        self._verified = "reference" if setup.instance.workload.check.reference else "default"

    def notice(self, text: str) -> None:
        self._notice(text)

    def trial(self, trial: Trial) -> None:
        result, time_ms = trial.result, trial.result.time_ms
        try:
            rates = self._setup.instance.rates(trial.config, time_ms)
        except InputError as error:
            rates = {}
            self._notice(f"a rate is unknown: {error}")
        row = {
            "node": trial.node,
            "worker": trial.worker,
            "config": to_json(trial.config),
            "trial": trial.number,
            "phase": str(trial.phase),
            "status": str(result.status),
            "message": result.message.encode(errors="replace").decode(),
            "verified": self._verified if result.status in _COMPARED else "none",
            "time_ms": time_ms,
            "samples_ms": result.samples_ms,
            "compile_ms": result.compile_ms,
            "wall_ms": result.wall_ms,
            "cpu_mhz": result.cpu_mhz,
            "finished_at": now(),
            "extra": to_json(result.extra),
        }
        self._writer.add("trials", self._setup.identity | row | rates)

    def winner(self, winner: Winner, worker: str, node: str) -> None:
        instance = self._setup.instance
        plan = instance.plan(winner.config)
        extra = {
            "defines": plan.defines,
            "flags": plan.flags,
            "cache": "cold" if instance.cold else "warm",
            "fresh": self._fresh,
            "noisy": winner.noisy,
            "samples_ms": winner.samples_ms,
            "rates": instance.rates(winner.config, winner.time_ms),
            "facts": vars(instance.facts),
        }
        row = {
            "node": node,
            "worker": worker,
            "config": to_json(winner.config),
            "source_hash": instance.workload.source_hash,
            "launches": to_json([launch.as_json() for launch in plan.launches]),
            "time_ms": winner.time_ms,
            "default_time_ms": winner.default_time_ms,
            "speedup": winner.speedup,
            "speedup_low": winner.speedup_low,
            "speedup_high": winner.speedup_high,
            "ties": to_json(winner.ties),
            "verified": self._verified,
            "finished_at": now(),
            "extra": to_json(extra),
        }
        self._writer.add("winners", self._setup.identity | row)
