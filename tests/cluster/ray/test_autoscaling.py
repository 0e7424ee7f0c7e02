"""Jobs on Ray's own autoscaler, whose fake provider starts real nodes on this machine."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from clusters import Tree, free_port, shorten_waits
from commands import Running, searched, tune, wait_for, write_workload

from tunefleet.cluster.ray.environment import confinement

pytestmark = [pytest.mark.slow, pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")]

HEAD_ID = "f" * 51 + "00000"
"""The fake provider expects the head to have this id."""


def autoscaler_config(address):
    def group(most, **resources):
        resources["object_store_memory"] = 100 << 20
        return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}

    provider = {"type": "external", "module": "fake_cloud.Provider"}
    provider |= {"gcs_address": address, "head_node_id": HEAD_ID, "launch_multiple": True}
    provider |= dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True)
    commands = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    return {
        "cluster_name": "fake",
        "max_workers": 4,
        "idle_timeout_minutes": 0.1,
        "upscaling_speed": 10,
        "provider": provider,
        "head_node_type": "ray.head.default",
        "available_node_types": {"ray.head.default": group(0), "cpu": group(3, CPU=1), "gpu": group(1, GPU=1)},
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{name}_commands": [] for name in commands},
    }


class GrowingCluster:
    """Ray's own `AutoscalingCluster` would end every Ray on the machine."""

    def __init__(self, folder):
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        (folder / "config.json").write_text(json.dumps(autoscaler_config(self.address)))
        environment = os.environ | confinement(folder)
        environment |= {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        environment |= {"RAY_CLOUD_INSTANCE_ID": HEAD_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID}
        environment |= {"TUNE_LOGICAL_GPUS": "1", "RAY_TMPDIR": str(folder), "PYTHONUNBUFFERED": "1"}
        environment |= {"PYTHONPATH": str(Path(__file__).parent)}
        command = [Path(sys.executable).with_name("ray"), "start", "--block", "--head", f"--port={port}"]
        command += ["--num-cpus=0", "--num-gpus=0", '--resources={"TPU": 0}', "--object-store-memory=100000000"]
        command += ["--include-dashboard=false", "--dashboard-agent-listen-port=0"]
        command.append(f"--ray-client-server-port={free_port()}")
        command.append(f"--autoscaling-config={folder / 'config.json'}")
        self.head = Tree(command, env=environment, stdout=subprocess.PIPE)

    def wait_until_started(self):
        assert any("Ray runtime started" in line for line in self.head.process.stdout)

    def groups(self):
        """Return the group of each worker node that runs."""
        names = []
        for raylet in self.head.members("raylet/raylet"):
            with contextlib.suppress(Exception):  # It may be ending.
                names.append(raylet.environ()["RAY_NODE_TYPE_NAME"])
        return sorted(names)


@pytest.fixture
def cluster(token):
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = GrowingCluster(Path(folder))
        try:
            cluster.wait_until_started()
            yield cluster
        finally:
            cluster.head.kill()


def test_jobs_get_nodes_side_by_side_and_give_them_back_however_they_end(cluster, tmp_path, monkeypatch):
    shorten_waits(monkeypatch, usual_start_s=8)
    command = ("submit", write_workload(tmp_path, 10**5), "--address", cluster.address)
    assert cluster.groups() == []
    with Running(*command, "--budget=all", "--device=cpu", "--workers=2") as first:
        first.until(lambda: len({row["node"] for row in searched()}) == 2)
        assert cluster.groups() == ["cpu", "cpu"]

        # It goes on asking for more GPUs than the cluster may have.
        with Running(*command, "--budget=all", "--device=gpu", "--store=second") as second:
            second.until(lambda: "gpu" in cluster.groups())
            assert cluster.groups() == ["cpu", "cpu", "gpu"]
            tune("cancel")
            first.finish(130)
            second.until(lambda: searched("second") and cluster.groups() == ["gpu"])
            second.process.kill()
    wait_for(lambda: cluster.groups() == [])

    assert "Winner" in tune(*command, "--budget=3", "--device=cpu", "--store=third").stdout
    assert cluster.groups() in (["cpu"], [])
