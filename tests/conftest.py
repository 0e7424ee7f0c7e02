import contextlib
import os
import secrets

import clusters
import pytest
from hypothesis import settings

pytest_plugins = ["gpus", "rigs"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_machine(tmp_path_factory):
    """Keep tests off the network, and away from the user's store, cache and locks."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base
    with pytest.MonkeyPatch.context() as patch:
        users_own = ("AWS_", "TUNE_STORE", "TUNE_ADDRESS", "TUNE_LABELS", "RAY_ADDRESS")
        for name in [name for name in os.environ if name.startswith(users_own)]:
            patch.delenv(name)
        patch.setenv("TUNE_CACHE_DIR", str(shared / "cache"))
        patch.setenv("TUNE_STATE_DIR", str(base / "state"))
        patch.setenv("TUNE_LOCK_DIR", str(base / "locks"))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TUNE_HEAD_STORE", str(tmp_path / "head-store"))


@pytest.fixture
def minio(tmp_path, monkeypatch):
    if not clusters.MINIO:
        pytest.skip("needs MinIO's server, on PATH or in TUNE_TEST_MINIO")
    server = clusters.Minio(tmp_path / "minio")
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    yield server
    server.server.kill()


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", value := secrets.token_hex(16))
    return value


@pytest.fixture
def new_cluster(token):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(clusters.Cluster(**options)))
