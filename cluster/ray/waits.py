"""How long a job waits before it gives up on a part of a cluster.

Tests shorten these with TUNE_TEST_WAITS, a JSON object of some of the fields. That variable is internal: it is not
checked, and may change with any release.
"""

import json
import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Waits:
    join_s: float = 20
    """After this, a machine that Ray has not let into a cluster is taken not to be one of its nodes."""
    first_node_s: float = 600
    """After this, a job that has no node yet gives up. An autoscaler may have to boot a machine and fetch an image."""
    actor_silence_s: float = 10
    """After this, an actor's work goes to others."""
    head_silence_s: float = 30
    """After this, the job stops."""
    job_silence_s: float = 30
    """After this, an actor on a cluster ends itself."""
    usual_start_s: float = 15
    """After this, the user is told that an actor is waiting for its cores or its GPU."""


def read_waits() -> Waits:
    return Waits(**json.loads(os.environ.get("TUNE_TEST_WAITS", "{}")))
