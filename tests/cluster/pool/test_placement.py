from functools import partial
from queue import SimpleQueue

import pytest

from tunefleet.cluster.pool.placement import choose_devices, plan_workers
from tunefleet.cluster.pool.pool import WorkerPool
from tunefleet.cluster.pool.transport import Died, Gone
from tunefleet.cluster.settings import Settings
from tunefleet.devices.device import Device, Node
from tunefleet.devices.worker.messages import Retired
from tunefleet.devices.worker.probe import pick_granted
from tunefleet.workloads.facts import DeviceFacts

CPU = Device("opencl", "cpu", "PoCL", DeviceFacts(name="Xeon"))


def gpu(uid, name="A100", vendor="NVIDIA Corporation"):
    return Device("opencl", uid, "driver", DeviceFacts("gpu", name, vendor))


def node(name, *devices, cores=2, **labels):
    return Node(name, name, name, cores, devices, labels)


@pytest.mark.parametrize(
    ("wishes", "uids"),
    [
        ("", "a b"),
        ("cpu", "cpu"),
        ("t4 xeon", "b cpu"),
        ("zone=x", "a b"),
        ("ZONE=x,cpu", "cpu"),
        ("zone=y", ""),
        ("node=n,a100", "a"),
    ],
)
def test_devices_are_chosen_by_kind_name_or_label(wishes, uids):
    chosen = choose_devices(node("n", CPU, gpu("a"), gpu("b", "T4"), zone="x"), "opencl", wishes.split())
    assert [each.uid for each in chosen] == uids.split()


@pytest.mark.parametrize(
    ("variable", "vendor"),
    [
        ("CUDA_VISIBLE_DEVICES", "NVIDIA Corporation"),
        ("HIP_VISIBLE_DEVICES", "Advanced Micro Devices, Inc."),
        ("ZE_AFFINITY_MASK", "Intel(R) Corporation"),
    ],
)
def test_the_granted_gpu_is_found_whether_or_not_its_driver_hides_the_others(variable, vendor, monkeypatch):
    monkeypatch.setenv(variable, "1")
    others = [CPU, gpu("other", vendor="somebody")]
    assert pick_granted([*others, gpu("b", vendor=vendor)], "1") == "b"
    assert pick_granted([*others, gpu("a", vendor=vendor), gpu("b", vendor=vendor)], "1") == "b"
    assert pick_granted(others, "1") is None


class Recorder:
    def __init__(self):
        self.news, self.running = SimpleQueue(), set()

    def start(self, slot):
        self.running.add(slot.name)

    def stop(self, worker):
        self.running.remove(worker)


def pool_on(*nodes, **options):
    transport, settings = Recorder(), Settings([{}], **options)
    pool = WorkerPool(
        transport,
        settings,
        partial(plan_workers, language="opencl", settings=settings, job="job"),
        {},
        print,
        None,
        None,
    )
    pool.add_first(nodes)

    def after(*news):
        for each in news:
            transport.news.put(each)
        pool.poll(0)
        return sorted(transport.running)

    return pool, after


def test_a_limited_team_is_made_whole_from_other_nodes():
    pool, after = pool_on(node("a", CPU), node("b", CPU), workers=2)
    assert after() == ["a/0", "a/1"]
    assert after(Died("a/0", "killed")) == ["a/0+1", "a/1"]
    assert after(Retired("a/1", "broken")) == ["a/0+1", "b/0"]
    assert after(Gone("a"), Gone("b")) == [] and pool.expects(CPU.device_class)
    assert after(node("c", CPU, cores=8)) == ["c/0", "c/1"]


def test_idle_workers_are_given_back_and_recalled_only_if_none_is_left():
    pool, after = pool_on(node("a", CPU, cores=1), node("b", CPU, cores=1), node("g", gpu("a")))
    pool.dismiss(gpu("a").device_class)
    pool.give_back("b/0")
    assert after(node("h", gpu("a"))) == ["a/0"]
    assert after(Gone("a")) == ["b/0+1"]
