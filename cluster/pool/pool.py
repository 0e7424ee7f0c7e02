"""The coordinator's pool of real workers: it starts them, briefs them on each study, and replaces the dead."""

import contextlib
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from queue import Empty
from typing import Literal

from tunefleet.cluster.dependencies import Dependencies
from tunefleet.cluster.pool.demand import Demand, Need, can_grow
from tunefleet.cluster.pool.transport import Broken, Died, Gone, Made, News, Surveyed, Transport, Unusable
from tunefleet.cluster.settings import Settings
from tunefleet.cluster.study_setup import StudySetup
from tunefleet.core.errors import InputError
from tunefleet.devices.device import Device, Node
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.devices.worker.messages import (
    ErrandDone,
    Read,
    Ready,
    Release,
    Report,
    Retired,
    Supply,
    Waiting,
    Wants,
    WorkerSpec,
)
from tunefleet.devices.worker.study_state import SEARCH_SEED
from tunefleet.search.messages import Evaluated, Event, Joined, Lost, Order
from tunefleet.search.scheduling.balance import adjust_team
from tunefleet.search.scheduling.stopping import most_trials
from tunefleet.storage.origins import DATA

_NODE_WAIT_S = 120.0
MOST_WORKERS_PER_DEVICE = 16
_DEATHS_WITHOUT_PROGRESS = 10
_SUSPICION_IF_CUT_OFF = 0.5
"""A worker that falls silent, or whose node is gone, is weaker evidence against its config than one that dies."""

SlotState = Literal["free", "taken", "given back", "closed"]


@dataclass(eq=False)
class WorkerSlot:
    """Room for one worker, in which a new one starts when the last has died."""

    spec: WorkerSpec
    node: Node
    state: SlotState = "free"
    starts: int = 0
    deaths: int = 0
    """How many of its workers died since one of them last finished a trial."""

    @property
    def device_class(self) -> str:
        return self.spec.devices[0].device_class


@dataclass
class StartedWorker:
    """`studies` are those that it has been briefed on."""

    slot: WorkerSlot
    device_class: str
    state: Literal["starting", "waiting", "ready"] = "starting"
    cpus: tuple[int, ...] = ()
    studies: set[str] = field(default_factory=set)


class WorkerPool:
    def __init__(
        self,
        transport: Transport,
        settings: Settings,
        specs_for: Callable[[Node], list[WorkerSpec]],
        setups: Mapping[str, StudySetup],
        notice: Callable[[str], None],
        maker: DataMaker,
        dependencies: Dependencies,
    ) -> None:
        self.started_workers: dict[str, StartedWorker] = {}
        self.devices: dict[str, Device] = {}
        """One of each device class that has been met."""
        self._transport = transport
        self._settings = settings
        self._specs_for = specs_for
        self._setups = setups
        self._notice = notice
        self._maker = maker
        self._dependencies = dependencies
        self._slots = defaultdict[str, list[WorkerSlot]](list)
        self._team_sizes = defaultdict[str, int](int)
        self._dismissed: set[str] = set()
        self._awaited_until: dict[str, float] = {}
        self._events: list[Event] = []
        self._counted_nodes: set[str] = set()
        """Those that were there at the start, and the later ones that the job has a use for."""
        self._demand = Demand({}, frozenset())

    def add_first(self, nodes: Sequence[Node], unusable: Sequence[Unusable] = ()) -> None:
        self._enter(nodes)
        self._counted_nodes |= {node.id for node in nodes} | {node.node_id for node in unusable}
        if not any(map(can_grow, nodes)):
            self._add_guests()
        for device_class in self._slots:
            self._fill(device_class)

    def _add_guests(self) -> None:
        """More workers than the nodes have room for, if `--workers` asks for them, share what there is."""
        guest_numbers = itertools.count(1)
        wanted = self._settings.workers or 0
        for device_class, slots in self._slots.items():
            if slots[0].spec.is_metered:
                if wanted > len(slots):
                    self._notice(f"only {len(slots)} worker(s) run, since energy takes a socket or a GPU for each")
                continue
            most = MOST_WORKERS_PER_DEVICE * len(slots)
            if wanted > most:
                raise InputError(f"--workers {wanted}: the limit here is {most}")
            hosts = itertools.cycle(list(slots))
            while len(slots) < self._size(device_class):
                host = next(hosts)
                guest = next(guest_numbers)
                spec = replace(host.spec, name=f"{host.spec.name}.{guest}", guest=guest)
                slots.append(WorkerSlot(spec, host.node))
                self._notice(f"warning: {wanted} workers share fewer cores or GPUs, so their times disturb each other")

    def _enter(self, nodes: Sequence[Node]) -> set[str]:
        slots = [WorkerSlot(spec, node) for node in nodes for spec in self._specs_for(node)]
        for slot in slots:
            self._slots[slot.device_class].append(slot)
            self.devices.setdefault(slot.device_class, slot.spec.devices[0])
        return {slot.device_class for slot in slots}

    def _size(self, device_class: str) -> int:
        settings = self._settings
        work = (most_trials(settings.budget) or 2**63) * len(settings.problems)
        return adjust_team(settings.workers or 0, work, max(1, len(self._slots[device_class])))

    def _fill(self, device_class: str) -> None:
        """Start workers until the team is whole. Slots that were given back serve only if no worker is left.

        A worker that waits for another job does not keep its place in the team from one on another node.
        """
        if device_class in self._dismissed:
            return
        waiting = self._waiting(device_class)
        full_nodes = {self.started_workers[name].slot.node.id for name in waiting}
        for state, size in (("free", self._size(device_class)), ("given back", 1)):
            for slot in self._slots[device_class]:
                team_size = self._team_sizes[device_class]
                if slot.node.id not in full_nodes:
                    team_size -= len(waiting)
                if slot.state == state and team_size < size:
                    self._start(slot)

    def _team(self, device_class: str) -> dict[str, StartedWorker]:
        return {name: each for name, each in self.started_workers.items() if each.device_class == device_class}

    def _waiting(self, device_class: str) -> list[str]:
        return [name for name, each in self._team(device_class).items() if each.state == "waiting"]

    def _trim(self, device_class: str) -> None:
        """Of the workers that were started for one place in the team, the first that is ready keeps it."""
        if self._team_sizes[device_class] <= self._size(device_class):
            return
        team = self._team(device_class)
        unready = [name for name, each in team.items() if each.state != "ready"]
        if len(team) - len(unready) >= self._size(device_class):
            for name in unready:
                self._vacate(name, "free", Lost(name, "the team is whole"))

    def _start(self, slot: WorkerSlot) -> None:
        spec = slot.spec
        if slot.starts:
            spec = replace(spec, name=f"{spec.name}+{slot.starts}")
        slot.state = "taken"
        slot.starts += 1
        self.started_workers[spec.name] = StartedWorker(slot, slot.device_class)
        self._team_sizes[slot.device_class] += 1
        self._transport.start(spec)

    def send(self, worker: str, order: Order) -> None:
        started = self.started_workers.get(worker)
        if started is None:
            return
        if order.study not in started.studies:
            started.studies.add(order.study)
            self._transport.post(worker, self._setups[order.study].assignment())
        self._transport.post(worker, order)

    def release(self, study: str) -> None:
        for name, started in self.started_workers.items():
            if study in started.studies:
                started.studies.remove(study)
                self._transport.post(name, Release(study))

    def give_back(self, worker: str) -> None:
        """End an idle worker, so that other jobs can have its device."""
        if worker in self.started_workers:
            self._vacate(worker, "given back", Lost(worker, "it was idle"))

    def replace(self, worker: str) -> None:
        """End an idle worker, and start another in its slot."""
        slot = self.started_workers[worker].slot
        self._vacate(worker, "free", Lost(worker, "it was replaced"))
        self._start(slot)

    def dismiss(self, device_class: str) -> None:
        self._dismissed.add(device_class)
        for worker in self._team(device_class):
            self.give_back(worker)

    def shortfall(self, device_class: str, team_size: int) -> int:
        """Return how many workers a team of this size lacks. One that has given idle workers back lacks none."""
        team_has = self._team_sizes[device_class] - len(self._waiting(device_class))
        if any(slot.state == "given back" for slot in self._slots[device_class]):
            team_size = 1
        return max(0, team_size - team_has)

    def ask_for(self, workers: Mapping[Need, int]) -> None:
        demand = Demand(workers, frozenset(self._counted_nodes))
        if demand != self._demand:
            self._demand = demand
            self._transport.ask(demand)

    def poll(self, timeout_s: float) -> list[Event]:
        if self._events:
            timeout_s = 0
        news = []
        with contextlib.suppress(Empty):
            news.append(self._transport.news.get(timeout=timeout_s))
            while True:
                news.append(self._transport.news.get_nowait())
        for item in news:
            self._interpret(item)
        events = self._events
        self._events = []
        return events

    def expects(self, device_class: str) -> bool:
        """A class whose nodes are lost is awaited for a while, since they may come back."""
        return self._team_sizes[device_class] > 0 or time.monotonic() < self._awaited_until.get(device_class, -math.inf)

    def nodes(self, device_class: str) -> set[str]:
        return {each.slot.node.name for each in self._team(device_class).values() if each.state != "waiting"}

    def leave_out(self, node: str, cause: str) -> None:
        self._notice(f"warning: node {node} is left out: {cause}")
        for name in [name for name, started in self.started_workers.items() if started.slot.node.name == node]:
            self._vacate(name, "closed", Lost(name, "its node is left out"))
        for device_class, slots in self._slots.items():
            slots[:] = [slot for slot in slots if slot.node.name != node]
            self._fill(device_class)

    def now(self) -> float:
        return time.monotonic()

    def _interpret(self, news: News) -> None:
        match news:
            case Broken():
                raise news.error
            case Node():
                for device_class in self._enter([news]) - self._dismissed:
                    self._counted_nodes.add(news.id)
                    self._notice(f"node {news.name} has joined")
                    self._fill(device_class)
            case Unusable():
                self._notice(f"warning: {news}")
            case Gone():
                self._forget(news.node_id)
            case Surveyed():
                pass
            case _:
                # One that is not there was given up, and its work is being done elsewhere.
                if started := self.started_workers.get(news.worker):
                    self._hear(started, news)

    def _hear(self, started: StartedWorker, news: Report | Died | Made) -> None:
        node = started.slot.node
        match news:
            case Waiting():
                started.state = "waiting"
                what = "cores are" if started.slot.spec.devices[0].on_cores else "GPUs are"
                self._notice(
                    f"{what} in use by another job or worker on {node.name}; waiting for them, and using what is free"
                )
                self._fill(started.device_class)
            case Ready():
                started.state = "ready"
                started.cpus = news.cpus
                self._events.append(Joined(news.worker, node.name, started.device_class, node.host, news.gpu))
                self._trim(started.device_class)
            case Wants():
                made = self._maker.make(news.draw, keep=news.draw.seed == SEARCH_SEED)
                made.add_done_callback(lambda made: self._transport.news.put(Made(news.worker, news, made)))
            case Made():
                self._dependencies.note(DATA, self._maker.outside)
                self._transport.post(news.worker, Supply.of(news.wanted, news.made))
            case Read():
                self._dependencies.note(started.device_class, news.files)
            case Retired() | Died():
                self._bury(started.slot, news)
            case ErrandDone():
                raise AssertionError("a job sends no errand")
            case _:
                if isinstance(news, Evaluated):
                    started.slot.deaths = 0
                    if news.result.extra.get("unmetered"):
                        self._notice(f"warning: on {node.name}, {news.result.message}")
                self._events.append(news)

    def _bury(self, slot: WorkerSlot, news: Retired | Died) -> None:
        slot.deaths += 1
        if isinstance(news, Retired):
            suspicion = 0.0
        elif news.silent:
            suspicion = _SUSPICION_IF_CUT_OFF
        else:
            suspicion = 1.0
        lost = Lost(news.worker, news.reason, suspicion)
        if isinstance(news, Died) and slot.deaths <= _DEATHS_WITHOUT_PROGRESS:
            self._notice(f"worker {news.worker} died and is being replaced: {news.reason}")
            self._vacate(news.worker, "free", lost)
        else:
            self._notice(f"worker {news.worker} has stopped: {news.reason}")
            self._vacate(news.worker, "closed", lost)
        self._fill(slot.device_class)

    def _forget(self, node_id: str) -> None:
        self._counted_nodes.discard(node_id)
        for name in [name for name, started in self.started_workers.items() if started.slot.node.id == node_id]:
            node = self.started_workers[name].slot.node
            self._notice(f"node {node.name} is gone; its work goes to the others, or waits for a new node")
            self._vacate(name, "closed", Lost(name, "its node is gone", _SUSPICION_IF_CUT_OFF))
        for device_class, slots in self._slots.items():
            if lost := [slot for slot in slots if slot.node.id == node_id]:
                slots[:] = [slot for slot in slots if slot not in lost]
                self._awaited_until[device_class] = time.monotonic() + _NODE_WAIT_S
                self._fill(device_class)

    def _vacate(self, worker: str, state: SlotState, event: Lost) -> None:
        started = self.started_workers.pop(worker)
        started.slot.state = state
        self._team_sizes[started.device_class] -= 1
        self._transport.stop(worker)
        self._events.append(event)
