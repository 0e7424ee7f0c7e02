from contextlib import contextmanager

import gpus
import kernels
import pytest

from tunefleet.devices.worker.probe import probe
from tunefleet.testing.rig import Rig


@pytest.fixture(scope="session", params=kernels.LANGUAGES)
def language(request):
    return request.param


@pytest.fixture(scope="session")
def new_rig(language, gpu_driver, tmp_path_factory):
    with gpu_driver(language):
        working = [each for each in probe([language]).devices if not each.fault]
    wants_gpu = gpus.needs_a_gpu(language) or gpus.IS_REAL
    devices = [each for each in working if each.on_cores != wants_gpu]
    if gpus.IS_REAL and not devices:
        pytest.skip(f"no GPU here runs {language}")
    device = devices[0]

    @contextmanager
    def make():
        rig = Rig(device.with_cores(1), tmp_path_factory.mktemp("rig"))
        try:
            yield rig
        finally:
            rig.close()

    return make


@pytest.fixture(scope="session")
def rig(new_rig):
    with new_rig() as shared:
        yield shared
