import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_machine(tmp_path_factory):
    """Keep tests off the network, and away from the user's store, cache and locks."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TUNE_STORE", raising=False)
        patch.setenv("TUNE_CACHE_DIR", str(shared / "cache"))
        patch.setenv("TUNE_LOCK_DIR", str(base / "locks"))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
