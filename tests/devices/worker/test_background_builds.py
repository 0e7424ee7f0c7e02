import os
import threading
from contextlib import closing
from unittest.mock import Mock

from tunefleet.core.results import Result, Status
from tunefleet.devices.protocol import Attached, Build
from tunefleet.devices.worker.background_builds import BackgroundBuilds
from tunefleet.devices.worker.prebuild import Prebuilder
from tunefleet.search.messages import Effort, FinalOrder, Task


class Builder:
    """Takes a supervisor's place. Each build begins by calling `on_build`."""

    def __init__(self, on_build):
        self.built = []
        self._on_build = on_build

    def run(self, case, request):
        self.built.append(request.config["V"])
        self._on_build()
        return Result(Status.OK)

    def take_charge(self, make_room):
        pass

    def start(self):
        pass

    def close(self):
        pass


def test_the_measuring_child_builds_only_while_the_next_config_is_not_ready():
    has_begun = threading.Event()
    may_finish = threading.Event()
    spare = Builder(lambda: has_begun.set() or may_finish.wait())
    with closing(BackgroundBuilds(lambda: spare, [min(os.sched_getaffinity(0))])) as background:
        futures = [background.submit(None, Build({"V": number})) for number in range(4)]
        has_begun.wait()
        measuring = Builder(lambda: may_finish.set() or futures[0].result())
        assert background.result(futures[0], measuring).result.ok
        assert all(future.result().result.ok for future in futures)
    assert (measuring.built, spare.built) == ([1], [0, 2, 3])


def test_a_final_does_not_wait_behind_the_builds_of_recalled_tasks():
    has_begun = threading.Event()
    may_finish = threading.Event()
    spare = Builder(lambda: has_begun.set() or may_finish.wait())
    measuring = Builder(may_finish.set)
    measuring.traits = Attached()
    state = Mock(unaudited=list, **{"evaluate.return_value": Result(Status.OK)})
    tasks = [Task(number, {"V": number}) for number in range(9)]
    with closing(Prebuilder(measuring, lambda: spare, [min(os.sched_getaffinity(0))])) as prebuilder:
        prebuilder.evaluate(state, None, Task(9, {"V": 9}, Effort.THOROUGH), tasks)
        has_begun.wait()
        prebuilder.final(state, FinalOrder("study", ({"V": 9},), 0))
    assert (spare.built, measuring.built) == ([0], [9])
