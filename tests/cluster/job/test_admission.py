"""Which nodes a job takes, names and asks for, on made-up inventories."""

from dataclasses import replace
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from tunefleet.cluster.job.admission import Admission
from tunefleet.cluster.pool.demand import Need, needs_of
from tunefleet.cluster.pool.left_out import why_left_out_by_language
from tunefleet.cluster.pool.placement import require_devices
from tunefleet.cluster.pool.pool import WorkerPool
from tunefleet.cluster.pool.transport import Gone, Unusable
from tunefleet.cluster.ray.nodes import _as_offered, _Offer
from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.device import Device, Node, no_driver
from tunefleet.devices.worker.messages import Ready, Waiting
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.languages import find_language

CPU = Device("opencl", "cpu", "PoCL", DeviceFacts(name="Xeon"))
GPU = Device("opencl", "pci-1", "NVIDIA", DeviceFacts("gpu", "A100", "NVIDIA Corporation"))
BAD_GPU = replace(GPU, uid="pci-2", fault="the test kernel failed")
NO_DRIVER = no_driver(find_language("opencl"), "the package pyopencl is not installed")
GROUP = {"ray.io/node-group": "workers"}
A_CORE = Need(gpu=False, cores=1)
A_GPU = Need(gpu=True)


def node(name, *devices, cores=2, gpus=None, **labels):
    """Ray offers all its GPUs, unless `gpus` says how many."""
    if gpus is None:
        gpus = len({device.uid for device in devices if not device.on_cores})
    return _as_offered(Node("", "", name, cores, devices), _Offer(name, name, cores, gpus, labels), ["opencl"])


class Rig:
    """A job's admission and pool. It is their transport too."""

    def __init__(self, *nodes, unusable=(), **options):
        self.news = SimpleQueue()
        self.running = set()
        self.notices = []
        settings = Settings([{}], address="auto", **options)
        self.admission = Admission("opencl", settings, "job", lambda _: False, self.notices.append)
        self.admission.admit_first(nodes, unusable)
        self.pool = WorkerPool(self, settings, self.admission.workers_for, {}, self.notices.append, None, None)
        self.pool.add_first(nodes, unusable)

    def start(self, spec):
        self.running.add(spec.name)

    def stop(self, worker):
        self.running.remove(worker)

    def ask(self, demand):
        self.demand = demand

    def hear(self, news):
        self.news.put(news)
        self.pool.poll(0)

    def asks(self, configs_left):
        studies = [SimpleNamespace(device_class=name, configs_left=configs_left) for name in self.pool.devices]
        self.pool.ask_for(self.admission.wanted(self.pool, studies))
        return self.demand.workers

    def warnings(self):
        return {notice.removeprefix("warning: ") for notice in self.notices if "left out" in notice}


@pytest.mark.parametrize("joins_later", [False, True])
@pytest.mark.parametrize(
    ("odd", "options", "warning"),
    [
        (node("odd", replace(CPU, fault="no ld")), {}, "node odd is left out: Xeon: no ld"),
        (node("odd", NO_DRIVER), {}, "node odd is left out: OpenCL: the package pyopencl is not installed"),
        (node("odd", NO_DRIVER), {"devices": ["xeon"]}, "node odd is left out: OpenCL: the package"),
        (node("odd"), {}, "node odd is left out: it has no OpenCL device"),
        (node("odd", CPU, cores=1), {"cores_per_worker": 2}, "node odd is left out: Xeon: the node has 1 core(s)"),
        (node("odd", CPU, BAD_GPU), {}, "A100 on node odd is left out: the test kernel failed"),
        (node("odd", GPU, BAD_GPU), {}, "A100 on node odd is left out: the test kernel failed"),
        (node("odd", CPU, gpus=1), {}, "GPU on node odd is left out: Ray offers it, but no OpenCL driver lists it"),
        (node("odd", CPU, GPU, gpus=0), {"devices": ["all"]}, "A100 on node odd is left out: Ray does not offer"),
        (node("odd", CPU, BAD_GPU), {"devices": ["cpu"]}, None),
        (node("odd", CPU, gpus=1), {"devices": ["cpu"]}, None),
        (node("odd", NO_DRIVER, zone="b"), {"devices": ["zone=a"]}, None),
        (node("odd", GPU), {"devices": ["xeon"]}, None),
        (node("odd", CPU, replace(CPU, uid="second", driver="Other", fault="it crashed")), {}, None),
        (node("odd", GPU, replace(GPU, driver="Other", fault="it crashed")), {}, None),
    ],
)
def test_what_is_left_out_is_named_with_the_cause_unless_that_is_wished(odd, options, warning, joins_later):
    good = node("good", CPU, zone="a")
    if joins_later:
        rig = Rig(good, **options)
        rig.hear(odd)
    else:
        rig = Rig(good, odd, **options)
    assert "good/0" in rig.running
    assert [each.startswith(warning) for each in rig.warnings()] == ([True] if warning else [])


def test_a_job_that_has_no_node_names_each():
    with pytest.raises(TuneError, match=r"(?s)node old is left out: too old.*node bare is left out: OpenCL: the pack"):
        Rig(node("bare", NO_DRIVER), unusable=[Unusable("old", "too old", "old")])


def test_a_listing_names_a_node_that_lacks_a_language_which_another_has():
    with_cuda = node("a", replace(GPU, language="cuda"))
    without = node("b", GPU, no_driver(find_language("cuda"), "the package cuda-bindings is not installed"))
    sentences = why_left_out_by_language([with_cuda, without])
    assert "for CUDA, node b is left out: CUDA: the package cuda-bindings is not installed" in sentences
    assert not any("CUDA" in each for each in why_left_out_by_language([without]))


def test_a_cpu_is_not_tuned_in_place_of_a_gpu_that_ray_does_not_offer():
    amd = node("amd", CPU, GPU, gpus=0)
    with pytest.raises(InputError, match=r"node amd .* A100.* --num-gpus.* --device cpu"):
        Rig(node("good", GPU), amd)
    assert Rig(amd, devices=["cpu"]).running == {"amd/0", "amd/1"}
    rig = Rig(node("good", GPU))
    rig.hear(amd)
    (warning,) = rig.warnings()
    assert rig.running == {"good/0"} and warning.startswith("node amd is left out: Ray does not offer its GPU")


@pytest.mark.parametrize(
    ("language", "wishes", "needs"),
    [
        ("c", [], [A_CORE]),
        ("cuda", [], [A_GPU]),
        ("opencl", [], [A_GPU, A_CORE]),
        ("opencl", ["CPU"], [A_CORE]),
        ("opencl", ["gpu, pool=A100"], [Need(gpu=True, labels=(("pool", "A100"),))]),
        ("c", ["node=a"], []),
    ],
)
def test_a_job_asks_for_what_its_kernel_can_run_on(language, wishes, needs):
    assert needs_of(language, Settings([{}], devices=wishes)) == needs


def test_a_job_asks_for_one_worker_then_for_as_many_as_it_has_work_for_and_then_for_none():
    rig = Rig(devices=["cpu"])
    assert rig.asks(100) == {A_CORE: 1}
    rig.hear(node("a", CPU))
    assert rig.asks(80) == {A_CORE: 8}
    rig.hear(node("useless", NO_DRIVER))
    assert rig.demand.counted_nodes == {"a"}
    assert rig.asks(10**30) == {A_CORE: 254} and rig.demand.counted_nodes == {"a"}
    assert rig.asks(16) == {}
    rig.hear(Gone("a"))
    assert rig.asks(0) == {A_CORE: 1}


def test_workers_share_no_core_where_the_cluster_can_grow():
    rig = Rig(node("a", CPU, **GROUP), workers=5)
    assert len(rig.running) == 2 and rig.asks(100) == {A_CORE: 3}
    assert len(Rig(node("a", CPU), workers=5).running) == 5


def test_a_job_waits_for_a_gpu_only_where_one_may_come():
    assert Rig(node("a", CPU, **GROUP), devices=["gpu"]).asks(100) == {A_GPU: 1}
    for there in (node("a", CPU), node("a", BAD_GPU, CPU, **GROUP)):
        with pytest.raises(InputError, match="no device matches"):
            Rig(there, devices=["gpu"])


def test_a_gpu_that_ray_withholds_does_not_stand_for_the_one_that_may_come():
    assert Rig(node("a", GPU, CPU, gpus=0, **GROUP), devices=["gpu"]).asks(100) == {A_GPU: 1}


def test_a_wish_for_a_device_that_does_not_work_is_told_why():
    with pytest.raises(InputError, match=r"(?s)no device matches.*A100 \(NVIDIA\): the test kernel failed"):
        require_devices([node("local", BAD_GPU, CPU)], "opencl", ["a100"])


def test_a_worker_that_waits_for_another_job_gives_way_to_one_on_a_new_node():
    rig = Rig(node("a", CPU), workers=1)
    rig.hear(Waiting("a/0"))
    assert rig.running == {"a/0"} and rig.asks(100) == {A_CORE: 1}
    rig.hear(node("b", CPU))
    assert rig.running == {"a/0", "b/0"} and rig.asks(100) == {}
    rig.hear(Ready("b/0", cpus=(0,), gpu=""))
    assert rig.running == {"b/0"}


def metered(plain, sockets=(2,), **unmetered):
    return replace(plain, sockets=sockets, unmetered=unmetered)


def test_a_job_that_needs_energy_has_one_worker_a_socket_and_leaves_out_nodes_with_no_meter():
    nodes = [metered(node("a", CPU, cores=8), sockets=(4, 4)), metered(node("b", CPU), cpu="no RAPL")]
    rig = Rig(*nodes, workers=6)
    assert rig.running == {"a/0", "a/1"}
    assert "warning: no energy can be measured of Xeon on b: no RAPL" in rig.notices


def test_a_gpu_with_no_meter_is_refused_and_its_processor_does_not_take_its_place():
    with pytest.raises(TuneError, match=r"no meter.\nno energy can be measured of A100 on a: split"):
        Rig(metered(node("a", CPU, GPU), **{"pci-1": "split"}))


def test_a_metered_worker_spans_no_sockets():
    with pytest.raises(TuneError, match="none has the 6 cores"):
        Rig(metered(node("a", CPU, cores=8), sockets=(4, 4)), cores_per_worker=6)
