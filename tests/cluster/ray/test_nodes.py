"""What real Ray nodes give a kernel, and what a job says of those that it leaves out."""

import os
import re

import kernels
import pytest
from clusters import CHILD
from commands import Running, searched, tune, write_workload

import tunefleet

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
