"""How long a job waits before it starts a Ray, or gives up on a part of a cluster.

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
    work_before_ray_s: float = 8
    """A job with no cluster judges its pace only once its workers together have searched for this long."""
    work_worth_ray_s: float = 20
    """It starts a Ray if this much is left. That costs about a fifth of it."""
    only_actors: bool = False
    """Whether it waits for that Ray before its first trial."""


def read_waits() -> Waits:
    return Waits(**json.loads(os.environ.get("TUNE_TEST_WAITS", "{}")))
