"""Trials and winners as the store's rows."""

import json

from tunefleet.core.results import Status, Trial
from tunefleet.core.values import Problem
from tunefleet.search.objectives import TIME, Metrics
from tunefleet.search.ranking.winner import Winner
from tunefleet.storage.jobs import now
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Row
from tunefleet.workloads.instance import Instance

_COMPARED = (Status.OK, Status.WRONG_RESULT)


def identity_of(
    *, job: str, study: str, workload: str, fingerprint: str, device: str, device_class: str, problem: Problem
) -> Row:
    """Return the columns that all of a study's rows share."""
    return {
        "job": job,
        "study": study,
        "workload": workload,
        "fingerprint": fingerprint,
        "device": device,
        "device_class": device_class,
        "problem": to_json(problem),
    }


def trial_row(identity: Row, trial: Trial, verified: str) -> Row:
    """`verified` says what the output was compared with, if the trial got that far."""
    result = trial.result
    if result.status not in _COMPARED:
        verified = "none"
    return {
        **identity,
        "node": trial.node,
        "worker": trial.worker,
        "config": to_json(trial.config),
        "trial": trial.number,
        "phase": str(trial.phase),
        "status": str(result.status),
        "message": result.message.encode(errors="replace").decode(),
        "verified": verified,
        "time_ms": result.time_ms,
        "samples_ms": result.samples_ms,
        "compile_ms": result.compile_ms,
        "wall_ms": result.wall_ms,
        "cpu_mhz": result.cpu_mhz,
        "finished_at": now(),
        "extra": to_json(result.extra),
    }


def winner_row(identity: Row, instance: Instance, winner: Winner, fresh: bool) -> Row:
    plan = instance.plan(winner.config)
    extra = {
        "defines": plan.defines,
        "flags": plan.flags,
        "cache": "cold" if instance.cold else "warm",
        "fresh": fresh,
        "audited": True,
        "noisy": winner.noisy,
        "samples_ms": winner.samples_ms,
        "time_low_ms": winner.time_low_ms,
        "time_high_ms": winner.time_high_ms,
        "rates": instance.rates(winner.config, winner.time_ms),
        "facts": vars(instance.facts),
        "front": [placed._asdict() for placed in winner.front],
    }
    if key := instance.workload.objective_key:
        extra["objective"] = key
        extra["aims"] = instance.workload.objective.as_json()
        extra["default_metrics"] = winner.default_metrics
    return {
        **identity,
        "config": to_json(winner.config),
        "source_hash": instance.workload.source_hash,
        "launches": to_json([launch.as_json() for launch in plan.launches]),
        "time_ms": winner.time_ms,
        "default_time_ms": winner.default_time_ms,
        "speedup": winner.speedup,
        "speedup_low": winner.speedup_low,
        "speedup_high": winner.speedup_high,
        "ties": to_json(winner.ties),
        "verified": instance.workload.check.verified,
        "finished_at": now(),
        "extra": to_json(extra),
    }


def stored_metrics(trial: Row) -> Metrics:
    return dict(json.loads(trial["extra"]).get("metrics", {}))


def measured_of(trial: Row) -> Metrics:
    """Return what a `Judge` needs of a trial's row."""
    metrics = stored_metrics(trial)
    if trial["time_ms"]:
        metrics[TIME] = trial["time_ms"]
    return metrics
