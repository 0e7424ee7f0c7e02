"""The report's part on how a workload's times have moved."""

from datetime import datetime
from typing import Any

import numpy as np

from tunefleet.core.results import Status
from tunefleet.reports.page import charts
from tunefleet.reports.units import format_commit
from tunefleet.search.objectives import PLAIN
from tunefleet.storage.history import Series, read_series
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.store import Store

_MOST_SERIES = 12
_MOST_CHANGES = 10


def trend_of(store: Store, record: JobRecord) -> dict[str, Any]:
    """Return a chart for each series of the job's workload that has more than one time. The job's own come first."""
    plotted = []
    for series in read_series(store, record.workload, {}):
        sound = [entry for entry in series if entry.status == Status.OK]
        if len(sound) > 1:
            plotted.append(sound)
    plotted.sort(key=lambda series: series[-1].finished_at, reverse=True)
    plotted.sort(key=lambda series: all(entry.job != record.job for entry in series))
    return {"count": len(plotted), "cards": [_card(series, record.job) for series in plotted[:_MOST_SERIES]]}


def _card(series: Series, job: str) -> dict[str, Any]:
    moments = np.array([datetime.fromisoformat(entry.finished_at) for entry in series])
    times_ms = np.array([entry.time_ms for entry in series])
    changed = [at for at, entry in enumerate(series) if entry.change]
    shown = changed[-_MOST_CHANGES:]
    marks = {at: format_commit(series[at].commit, series[at].dirty) for at in shown}
    own = [at for at, entry in enumerate(series) if entry.job == job]
    return {
        "last": series[-1],
        "is_plain": series[-1].objective == str(PLAIN),
        "studies": len(series),
        "chart": charts.trend(moments, times_ms, marks, own),
        "changed": [series[at] for at in shown],
        "earlier_changes": len(changed) - len(shown),
    }
