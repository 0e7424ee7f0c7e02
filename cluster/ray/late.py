"""The transport of a job that has no cluster. Its workers are local ones until a private Ray has been started."""

from tunefleet.cluster.pool.demand import Demand
from tunefleet.cluster.pool.local import LocalTransport
from tunefleet.cluster.pool.transport import Broken, Died, News, Surveyed, Transport
from tunefleet.cluster.ray.transport import RayTransport, require_ray
from tunefleet.cluster.ray.waits import read_waits
from tunefleet.devices.worker.messages import Message, WorkerSpec


class LateRay:
    """Once Ray `is_up`, each worker that is started is an actor. After a `failure`, they are local again."""

    def __init__(self, local: LocalTransport) -> None:
        require_ray()
        self.news = local.news
        self.is_up = False
        self.failure = ""
        self._has_had_an_actor = False
        self._local = local
        self._ray: RayTransport | None = None
        self._routes: dict[str, Transport] = {}
        if read_waits().only_actors:
            self.is_up = True
            self.start_ray()

    @property
    def is_started(self) -> bool:
        return self._ray is not None

    @property
    def local_workers(self) -> list[str]:
        return [worker for worker, route in self._routes.items() if route is self._local]

    def start_ray(self) -> None:
        try:
            self._ray = RayTransport((), tell=self._hear_from_ray)
        except OSError as error:
            self.failure = str(error)

    def _hear_from_ray(self, news: News) -> None:
        if isinstance(news, Surveyed):
            self.is_up = True
        elif isinstance(news, Broken):
            self._give_up(str(news.error))
        elif isinstance(news, Died) and not self._has_had_an_actor:
            self._give_up(news.reason)
        else:
            self._has_had_an_actor = True
            self.news.put(news)

    def _give_up(self, cause: str) -> None:
        """The pool starts the actors' successors."""
        self.failure = self.failure or cause.splitlines()[-1]
        for worker, route in list(self._routes.items()):
            if route is not self._local:
                self.news.put(Died(worker, "Ray has failed", silent=True))

    def start(self, spec: WorkerSpec) -> None:
        route: Transport = self._local
        if self._ray and self.is_up and not self.failure:
            route = self._ray
        self._routes[spec.name] = route
        route.start(spec)
        if self.failure and route is not self._local:  # It has come just now.
            self._give_up(self.failure)

    def post(self, worker: str, message: Message) -> None:
        self._routes[worker].post(worker, message)

    def stop(self, worker: str) -> None:
        self._routes.pop(worker).stop(worker)

    def ask(self, demand: Demand) -> None:
        """This machine is all there is."""

    def close(self) -> None:
        try:
            self._local.close()
        finally:
            if self._ray:
                self._ray.close()
