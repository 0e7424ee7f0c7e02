"""Holds back the failures that may come from what one node lacks, until other nodes have tried the same configs."""

from collections import defaultdict
from collections.abc import Set
from typing import NamedTuple

from tunefleet.core.machine_faults import lack_of
from tunefleet.core.results import Result
from tunefleet.core.values import Config, Key
from tunefleet.search.messages import Abandoned, Evaluated, Event, FinalResults
from tunefleet.search.scheduling.loads import WorkerLoad
from tunefleet.search.scheduling.study import Study


class Doubt(NamedTuple):
    """A failed trial. `lack` is the line of its message that says what was missing."""

    config: Config
    result: Result
    worker: str
    node: str
    lack: str


class Doubts:
    """A config stays in flight meanwhile. Once every node has shown a lack, no failure waits for that one again."""

    def __init__(self) -> None:
        self._waiting = defaultdict[Study, list[Doubt]](list)
        self._nodes_by_lack = defaultdict[str, set[str]](set)
        self._lacks = defaultdict[tuple[Study, Key], dict[str, str]](dict)
        """What each node has lacked for a config."""
        self._refusals: dict[Study, dict[str, Abandoned]] = {}
        """Why each node has abandoned a whole study."""

    def __bool__(self) -> bool:
        return bool(self._refusals) or any(self._waiting.values())

    def add(self, study: Study, doubt: Doubt) -> None:
        self._waiting[study].append(doubt)
        self._nodes_by_lack[doubt.lack].add(doubt.node)
        self._lacks[study, study.space.key(doubt.config)][doubt.node] = doubt.lack

    def add_refusal(self, study: Study, node: str, refusal: Abandoned) -> None:
        self._refusals.setdefault(study, {})[node] = refusal

    def hang_over(self, study: Study, node: str) -> bool:
        """Whether a failure on this node waits. It would use up the budget in moments if it got more configs."""
        if node in self._refusals.get(study, {}):
            return True
        return any(doubt.node == node for doubt in self._waiting.get(study, ()))

    def take_for(self, study: Study, node: str) -> Config | None:
        """Return a config on which this node can give a second opinion."""
        for doubt in self._waiting.get(study, ()):
            if node not in self._nodes_that_share(study, doubt):
                self._waiting[study].remove(doubt)
                return doubt.config
        return None

    def take_settled(self, study: Study, nodes: Set[str]) -> list[Doubt]:
        """Return the failures on which none of these nodes has anything to add."""
        settled = []
        for doubt in self._waiting.pop(study, []):
            if nodes <= self._nodes_that_share(study, doubt):
                settled.append(doubt)
            else:
                self._waiting[study].append(doubt)
        return settled

    def refusal_of_all(self, study: Study, nodes: Set[str]) -> str:
        """Return why the study has been abandoned, if all these nodes have done so."""
        refusals = self._refusals.get(study, {})
        if refusals and nodes <= refusals.keys():
            return next(iter(refusals.values())).reason
        return ""

    def drop(self, study: Study) -> list[Config]:
        """Return the configs that were held back."""
        self._refusals.pop(study, None)
        return [doubt.config for doubt in self._waiting.pop(study, [])]

    def take_lacks(self, study: Study, config: Config) -> dict[str, str]:
        """Return what each node has lacked for a config that has now run elsewhere."""
        lacks = {node: refusal.lack for node, refusal in self._refusals.pop(study, {}).items()}
        if self._lacks:
            lacks |= self._lacks.pop((study, study.space.key(config)), {})
        return lacks

    def _nodes_that_share(self, study: Study, doubt: Doubt) -> set[str]:
        failed_on = self._lacks.get((study, study.space.key(doubt.config)), {})
        return {*self._nodes_by_lack[doubt.lack], *failed_on, *self._refusals.get(study, {})}


def lack_for_known_config(event: Event, load: WorkerLoad) -> str:
    """Return what a worker has lacked for a config that has run before."""
    results = []
    match event:
        case Abandoned() if load.final:
            return event.lack
        case Evaluated() if event.task in load.controls:
            results = [event.result]
        case FinalResults():
            results = [finalist.result for finalist in event.finalists if finalist]
    lacks = [lack_of(result) for result in results if "edge_problem" not in result.extra]
    return next(filter(None, lacks), "")
