"""The coordinator's pool of real workers: it starts them, briefs them on each study, and replaces the dead."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from queue import Empty

from tunefleet.cluster.studies import StudySetup
from tunefleet.cluster.transport import Broken, Died, News, Transport
from tunefleet.devices.device import Node
from tunefleet.devices.worker import Ready, Release, Retired, Slot, Waiting
from tunefleet.search.errors import TuneError
from tunefleet.search.messages import Evaluated, Event, Final, Joined, Lost, Order

_DEATHS_WITHOUT_PROGRESS = 5


@dataclass
class Seat:
    """A started worker. `state` is starting, waiting or ready."""

    slot: Slot
    node: Node
    state: str = "starting"
    cpus: tuple[int, ...] = ()
    studies: set[str] = field(default_factory=set)
    finals: set[str] = field(default_factory=set)
    deaths: int = 0
    """How many of its predecessors died since one of them last finished a trial."""

    @property
    def device_class(self) -> str:
        return self.slot.devices[0].device_class


class Fleet:
    def __init__(self, transport: Transport, setups: Mapping[str, StudySetup], notice: Callable[[str], None]) -> None:
        self.seats: dict[str, Seat] = {}
        self._transport, self._setups, self._notice = transport, setups, notice
        self._classes = Counter[str]()
        self._replacements = 0

    def start(self, slot: Slot, node: Node, deaths: int = 0) -> None:
        seat = self.seats[slot.name] = Seat(slot, node, deaths=deaths)
        self._classes[seat.device_class] += 1
        self._transport.start(slot)

    def send(self, worker: str, order: Order) -> None:
        seat, setup = self.seats.get(worker), self._setups[order.study]
        if seat is None:
            return
        if order.study not in seat.studies:
            seat.studies.add(order.study)
            self._transport.post(worker, setup.assignment())
        if isinstance(order, Final) and order.study not in seat.finals:
            seat.finals.add(order.study)
            self._transport.post(worker, setup.final_data())
        self._transport.post(worker, order)

    def release(self, study: str) -> None:
        for name, seat in self.seats.items():
            if study in seat.studies:
                seat.studies.remove(study)
                self._transport.post(name, Release(study))

    def poll(self, timeout_s: float) -> list[Event]:
        news = []
        with contextlib.suppress(Empty):
            news.append(self._transport.news.get(timeout=timeout_s))
            while True:
                news.append(self._transport.news.get_nowait())
        return [event for item in news if (event := self._interpret(item))]

    def expects(self, device_class: str) -> bool:
        return self._classes[device_class] > 0

    def now(self) -> float:
        return time.monotonic()

    def _interpret(self, news: News) -> Event | None:
        if isinstance(news, Broken):
            raise TuneError(news.reason)
        seat = self.seats.get(news.worker)
        if seat is None:
            return None
        match news:
            case Waiting():
                seat.state = "waiting"
                what = "cores are" if seat.slot.devices[0].on_cores else "GPUs are"
                self._notice(
                    f"{what} in use by another job on {seat.node.name}; waiting for them, and using what is free"
                )
                return None
            case Ready():
                seat.state, seat.cpus = "ready", news.cpus
                return Joined(news.worker, seat.node.name, seat.device_class)
            case Retired() | Died():
                self._remove(seat, news)
                return Lost(news.worker, news.reason, suspicious=isinstance(news, Died))
            case Evaluated():
                seat.deaths = 0
        return news

    def _remove(self, seat: Seat, news: Retired | Died) -> None:
        del self.seats[news.worker]
        self._classes[seat.device_class] -= 1
        if isinstance(news, Died) and seat.deaths < _DEATHS_WITHOUT_PROGRESS:
            self._replacements += 1
            self._notice(f"worker {news.worker} died and is being replaced: {news.reason}")
            name = f"{news.worker.partition('+')[0]}+{self._replacements}"
            self.start(replace(seat.slot, name=name), seat.node, seat.deaths + 1)
        else:
            self._notice(f"worker {news.worker} has stopped: {news.reason}")
