"""Runs in a network namespace with no way out. It gives two workers namespaces of their own, and cuts one's link."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))
from clusters import Tree
from commands import Running, searched, tune, wait_for

import tunefleet

RAY = [Path(sys.executable).with_name("ray"), "start", "--block", "--object-store-memory=200000000", "--num-gpus=0"]


def ip(commands, inside=()):
    subprocess.run([*inside, "ip", "-batch", "-"], input=commands.replace("; ", "\n"), text=True, check=True)


def start(stack, command):
    tree = Tree(command, stdout=subprocess.DEVNULL)
    stack.callback(tree.kill)
    return tree


def start_worker(stack, number):
    holder = start(stack, ["unshare", "--net", "sleep", "infinity"]).process.pid
    wait_for(lambda: os.readlink(f"/proc/{holder}/ns/net") != os.readlink("/proc/self/ns/net"))
    inside = ["nsenter", f"--net=/proc/{holder}/ns/net"]
    ip(f"link add to{number} type veth peer name eth0 netns {holder}; link set to{number} master switch up")
    ip(f"link set lo up; address add 10.77.0.{number}/24 dev eth0; link set eth0 up", inside)
    node = start(
        stack, [*inside, *RAY, "--address=10.77.0.1:6379", f"--node-ip-address=10.77.0.{number}", "--num-cpus=1"]
    )
    wait_for(lambda: node.members("DashboardAgent"))  # Nodes that start at once pick the same names for their sockets.


def main(stack):
    assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "this namespace has a route"
    folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=folder, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1", RAY_USAGE_STATS_ENABLED="0")
    os.environ.update(RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/", RAY_AUTH_MODE="token")
    ip("link set lo up; link add switch type bridge; address add 10.77.0.1/24 dev switch; link set switch up")
    options = ["--node-ip-address=10.77.0.1", "--port=6379", "--num-cpus=0", "--include-dashboard=false"]
    head = start(stack, [*RAY, "--head", f"--temp-dir={folder}", *options])
    wait_for(lambda: head.members("DashboardAgent"))
    for number in (2, 3):
        start_worker(stack, number)

    def workers():
        return {row["worker"] for row in searched()}

    run = stack.enter_context(Running("submit", sys.argv[1], "--budget=all", "--address=127.0.0.1:6379"))
    run.until(lambda: len(workers()) >= 2)
    ip("link set to2 down")
    run.until(lambda: "did not answer" in " ".join(tunefleet.status().notices))
    before, known = len(searched()), workers()
    run.until(lambda: len(searched()) > before)
    ip("link set to2 up")
    run.until(lambda: workers() - known)
    tune("cancel")
    run.finish(130)


with contextlib.ExitStack() as stack:
    main(stack)
