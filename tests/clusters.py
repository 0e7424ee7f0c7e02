"""Real Ray nodes and a real MinIO server, on loopback, for tests and benchmarks."""

import contextlib
import ipaddress
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from commands import PATIENCE_S, TUNE, wait_for

SCRIPT = Path(__file__).parents[1] / "deploy" / "local_cluster.py"
ACTOR, CHILD = "ray::WorkerActor", "tunefleet.devices.trial.main"
MINIO = os.environ.get("TUNE_TEST_MINIO") or shutil.which("minio")


class Tree:
    """A process and all that it starts."""

    def __init__(self, command, **options):
        self.process = subprocess.Popen(list(map(str, command)), text=True, start_new_session=True, **options)

    def members(self, named=""):
        found = []
        with contextlib.suppress(psutil.NoSuchProcess):
            root = psutil.Process(self.process.pid)
            for process in [root, *root.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    if named in " ".join(process.cmdline()) and process.status() != psutil.STATUS_ZOMBIE:
                        found.append(process)
        return found

    def signal(self, number):
        send(self.members(), number)

    def kill(self):
        if self.process.poll() is None:
            self.signal(signal.SIGSTOP)  # So that none starts another meanwhile.
            self.signal(signal.SIGKILL)
            self.process.communicate()


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextlib.contextmanager
def bare_machine():
    """Yield an environment with an empty home and temporary folder, and none of a sandbox's settings for Ray.

    A job in it has only actors, however short it is.
    """
    # pytest's own folders are too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "XDG_", "AWS_"))}
        yield kept | {"HOME": home, "TMPDIR": temporary, "TUNE_TEST_WAITS": json.dumps({"only_actors": True})}


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def shorten_waits(monkeypatch, **seconds):
    """Set fields of `Waits` for the processes that start from here on."""
    monkeypatch.setenv("TUNE_TEST_WAITS", json.dumps(seconds))


def listening_addresses(processes):
    connections = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            connections += process.net_connections()
    return [connection.laddr.ip for connection in connections if connection.status == "LISTEN"]


def trace_job(workload, env):
    """Run a job of one trial, and return strace's record of what its processes start and address."""
    calls = "trace=connect,sendto,sendmsg,sendmmsg,execve"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", calls, "-s", "256", "-o", "trace"]
    subprocess.run([*strace, *TUNE, "submit", workload, "--budget=1"], env=env, check=True, timeout=PATIENCE_S)
    return Path("trace").read_text()


def assert_addresses_loopback_only(trace):
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace))
    assert addresses and all(map(is_loopback, addresses)), addresses


class Cluster:
    """A head with no CPUs, to which worker nodes are added. It takes its token from the environment."""

    def __init__(self, jobs=True):
        self.nodes = []
        options = [] if jobs else ["--no-jobs"]
        self.head, printed = self._start("--workers=0", *options)
        self.address = re.search(r"head is at (\S+)", printed)[1]
        self.url = re.search(r"TUNE_ADDRESS=(\S+)", printed)[1] if jobs else None

    def _start(self, *options, **environment):
        tree = Tree([sys.executable, SCRIPT, *options], env=os.environ | environment, stdout=subprocess.PIPE, cwd="/")
        self.nodes.append(tree)
        printed = ""
        while "# ready" not in printed:
            line = tree.process.stdout.readline()
            printed += line
            assert line, f"the node did not start: {printed}"
        return tree, printed

    def add(self, *options, **environment):
        return self._start("--join", self.address, *options, **environment)[0]

    def close(self):
        for tree in reversed(self.nodes):
            home = [each.environ().get("HOME", "") for each in tree.members("raylet")]
            tree.kill()
            for folder in filter(lambda each: each.startswith("/tmp/tfc-"), home):
                shutil.rmtree(folder, ignore_errors=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Minio:
    """`environment` lets a client reach it. It has the bucket `results`."""

    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        (folder / "results").mkdir(parents=True)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._port}",
            "AWS_ACCESS_KEY_ID": "tunefleet",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        }
        self.start()

    def start(self):
        settings = {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(self._folder.parent)}
        settings |= {"MINIO_ROOT_USER": "tunefleet", "MINIO_ROOT_PASSWORD": self.environment["AWS_SECRET_ACCESS_KEY"]}
        command = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{self._port}", self._folder]
        self.server = Tree(command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(lambda: self._is_ready() or self.server.process.poll() is not None)

    def _is_ready(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port), 1) as connection:
            connection.sendall(f"GET /minio/health/cluster HTTP/1.1\r\nHost: 127.0.0.1:{self._port}\r\n\r\n".encode())
            return b" 200 " in connection.recv(20)
