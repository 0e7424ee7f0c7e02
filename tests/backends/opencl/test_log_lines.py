"""Compilers that ignore `#line`: NVIDIA's by the form of its log, and Oclgrind's for real."""

from contextlib import closing
from pathlib import Path

import kernels
import pytest
from rigs import Rig

from tunefleet.backends.opencl.log_lines import with_own_lines
from tunefleet.cluster.pool.placement import choose_devices
from tunefleet.devices.worker.probe import probe

OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
TEXT = '#define A 1\n#line 1 "bad.cl"\none\r\ntwo\n#line 40\nforty\n#line 1 "a \\"b\\".cl"\none\n'


@pytest.mark.parametrize(
    ("log", "own"),
    [
        ("<kernel>:4:10: error: no", "bad.cl:2:10: error: no"),
        ("In file included from <kernel>:6:", "In file included from bad.cl:40:"),
        ("<kernel>:1:2: note: here\n<kernel>:8:1: error: no", '<kernel>:1:2: note: here\na "b".cl:1:1: error: no'),
    ],
)
def test_a_place_in_the_whole_text_becomes_the_users(log, own):
    assert with_own_lines(log, TEXT, "<kernel>") == own


@pytest.mark.slow
@pytest.mark.skipif(not OCLGRIND.exists(), reason="needs Debian's oclgrind")
def test_on_oclgrind_an_error_has_the_users_line_and_leaves_the_others_their_joint_build(tmp_path, monkeypatch):
    (tmp_path / "oclgrind.icd").write_text(f"{OCLGRIND}\n")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setenv("TUNE_CACHE_DIR", str(tmp_path / "cache"))
    names = ["GOOD", "SYNTAX", "ALSO_GOOD"]
    path = kernels.write_workload(tmp_path, names)
    (device,) = choose_devices(probe(["opencl"]), "opencl", ["oclgrind"])
    with closing(Rig(device, tmp_path)) as rig:
        trial = rig.open(path)
        rig.supervisor.prepare(*rig.study_state.preparation([{"V": name} for name in names], singles=False))
        assert len(list(Path("cache").glob("*/builds/*-joined.json"))) == 2
        assert trial("GOOD").ok
        assert trial("SYNTAX").message.startswith(kernels.line_of(path, kernels.BODIES["SYNTAX"]) + ":")
