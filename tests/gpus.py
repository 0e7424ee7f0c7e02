"""Gives tests a GPU: the stand-in driver, or with TUNE_TEST_REAL_GPU=1 the machine's own."""

import os
import subprocess
import sys
from contextlib import contextmanager

import filelock
import pytest
from folders import ROOT

from tunefleet.workloads.languages import find_language

IS_REAL = bool(os.environ.get("TUNE_TEST_REAL_GPU"))
needs_standin = pytest.mark.skipif(IS_REAL, reason="this steers the stand-in driver")


def needs_a_gpu(language):
    return find_language(language).usual_facts.get("kind") == "gpu"


@pytest.fixture(scope="session")
def gpu_driver(tmp_path_factory):
    """Return a context manager in which the processes that are started find the driver that a language needs."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "standin"

    @contextmanager
    def for_language(language):
        with pytest.MonkeyPatch.context() as patch:
            if needs_a_gpu(language) and not IS_REAL:
                _provide_standin(language, folder, patch)
            elif language == "hip" and not os.path.exists("/dev/kfd"):
                pytest.skip("this machine has no AMD GPU")
            yield

    return for_language


def _provide_standin(language, folder, patch):
    _build_once("cuda-standin", folder, "libnvidia-ml.so.1")
    if language == "hip":
        _build_once("hip-standin", folder, "lib/libhiprtc.so.6")
        patch.setenv("ROCM_PATH", str(folder))
    else:
        patch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)


def _build_once(script, folder, last_file):
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not (folder / last_file).exists():
            subprocess.run([ROOT / "scripts" / script, folder], env=os.environ | {"PYTHON": sys.executable}, check=True)


@pytest.fixture
def cuda(gpu_driver):
    with gpu_driver("cuda"):
        yield


@pytest.fixture(autouse=True)
def _driver_of_the_language(request):
    if "language" not in request.fixturenames:
        yield
        return
    with request.getfixturevalue("gpu_driver")(request.getfixturevalue("language")):
        yield
