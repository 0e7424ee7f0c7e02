"""Decides from times that were taken in turns whether new code is slower than old.

The two times of a round share the machine's state, so only their ratio counts. Rounds within a session share their
buffers and processes, which can favour one side, so the interval comes from the spread between sessions.
"""

import math
import statistics
from collections.abc import Sequence

from tunefleet.search.ranking.estimates import CONFIDENCE, Estimate

Session = Sequence[Sequence[float]]
"""For each round, the old time and the new."""
FEWEST_SESSIONS = 6
_TRIMMED_SHARE = 0.15
"""This many of the sessions at each end are left out. A few are far off, and would leave the rest in doubt."""


def slowdown_of(sessions: Sequence[Session]) -> Estimate:
    """Return the new time over the old. It takes at least two sessions."""
    from scipy.special import stdtrit  # It is slow to import.

    logs = sorted(statistics.median(math.log(new / old) for old, new in session) for session in sessions)
    trimmed = int(_TRIMMED_SHARE * len(logs))
    kept = logs[trimmed : len(logs) - trimmed]
    mean = statistics.fmean(kept)
    # Tukey and McLaughlin's error of a trimmed mean: each that is left out counts as the nearest that is kept.
    spread = statistics.stdev([kept[0]] * trimmed + kept + [kept[-1]] * trimmed)
    quantile = float(stdtrit(len(kept) - 1, (1 + CONFIDENCE) / 2))
    margin = quantile * spread * math.sqrt(len(logs)) / len(kept)
    return Estimate(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))


def verdict_of(slowdown: Estimate, threshold: float) -> str:
    """It is `unclear` while the interval reaches to both sides of the threshold."""
    if slowdown.low > 1 + threshold:
        return "slower"
    return "ok" if slowdown.high <= 1 + threshold else "unclear"
