"""What real Ray nodes give a kernel, and what a job says of those that it leaves out."""

import os
import re

import kernels
import pytest
from clusters import CHILD
from commands import Running, searched, tune, write_workload
from programs import write_script

import tunefleet
from tunefleet.storage.store import Store

pytestmark = pytest.mark.slow

ONE_AMD_GPU = """
import enum
class AmdSmiInitFlags(enum.IntEnum):
    INIT_AMD_GPUS = 2
def amdsmi_get_processor_handles():
    return ["gpu"]
def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return type(name, (Exception,), {})
"""


def test_a_kernel_on_the_private_ray_keeps_its_priority_and_slurms_amd_gpus(tmp_path, monkeypatch):
    (tmp_path / "packages").mkdir()
    (tmp_path / "packages" / "amdsmi.py").write_text(ONE_AMD_GPU)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"), prepend=os.pathsep)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "2,3")
    with Running("submit", write_workload(tmp_path, 10**5), "--budget=all", "--workers=1") as run:
        run.until(searched)
        child = run.until(lambda: run.descendants(CHILD))[0]
        assert child.nice() == os.nice(0)
        assert child.environ()["ROCR_VISIBLE_DEVICES"] == "2,3"


def test_nodes_with_no_compiler_are_named_by_a_job_and_by_the_list_of_devices(new_cluster, tmp_path):
    cluster = new_cluster(jobs=False)
    cluster.add(CC="/no/first-compiler")
    cluster.add()
    listing = tune("devices", "--address", cluster.address).stderr
    assert re.search(r"for C, node \S+ is left out: .*first-compiler", listing)

    def notices():
        return "\n".join(tunefleet.status().notices)

    path = kernels.write_workload(tmp_path, {"GOOD": kernels.GOOD}, "c")
    path.write_text(path.read_text().replace("parameters = {", 'parameters = { UNUSED = "range(100000)",'))
    with Running("submit", path, "--budget=all", "--address", cluster.address) as run:
        run.until(searched)
        cluster.add(CC="/no/late-compiler")
        run.until(lambda: "late-compiler" in notices())
        assert len(set(re.findall(r"node (\S+) is left out: .*-compiler", notices()))) == 2


def test_a_node_that_lacks_a_program_is_named_and_costs_no_config_its_chance(new_cluster, tmp_path):
    (tmp_path / "bin").mkdir()
    # It waits, so that the other node is sure to get a config.
    write_script("bin/only-here", f"until [ -e {tmp_path}/tried ]; do sleep 0.1; done; echo took $((900 - 100 * $1))")
    write_script("bench", f"only-here $1 || {{ touch {tmp_path}/tried; exit 127; }}")
    cluster = new_cluster(jobs=False)
    cluster.add()
    cluster.add(PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    options = ["-p", "T=1..8", "--expect", "took", "--metric", r"time_ms=took (\S+)", "--address", cluster.address]
    done = tune("command", *options, "--strategy=exhaustive", "--timeout=100", "--", "./bench", "{T}")
    assert re.search(r"node \S+ is left out: .*only-here: not found", done.stderr)
    assert {row["status"] for row in Store().rows("trials")} == {"ok"}
    assert len(searched()) == 8 and tunefleet.status().studies[0].best.config == {"T": 8}
