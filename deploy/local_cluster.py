"""Starts a Ray cluster of several nodes on this machine, on loopback only and behind a token. Ctrl-C ends it.

python deploy/local_cluster.py --workers 2
python deploy/local_cluster.py --workers 1 --gpus 2    # for CUDA kernels

What has been run: all the cluster tests, also with GPUs of the CUDA stand-in. No real GPU.
"""

import argparse
import contextlib
import os
import secrets
import shlex
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

from tunefleet.cluster.ray.environment import confinement
from tunefleet.cluster.ray.internals import skip_needless_processes, start_loopback_node
from tunefleet.core.errors import TuneError

DEFAULT_HEAD_STORE = os.path.join(tempfile.gettempdir(), f"tunefleet-head-{os.getuid()}")


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, help="how many worker nodes; default: 2, or 1 with --join")
    parser.add_argument("--cpus", type=int, default=1, help="cores for each worker node")
    parser.add_argument("--gpus", type=int, default=0, help="GPUs for each worker node")
    parser.add_argument("--label", action="append", default=[], metavar="KEY=VALUE", help="for each worker node")
    parser.add_argument("--join", metavar="HOST:PORT", help="add the nodes to a running local cluster")
    parser.add_argument("--no-jobs", action="store_true", help="start no Jobs server, which saves memory and time")
    parser.add_argument(
        "--head-store",
        metavar="FOLDER",
        default=os.environ.get("TUNE_HEAD_STORE", DEFAULT_HEAD_STORE),
        help="where the head keeps results, which outlast it; '' for nowhere; default: %(default)s",
    )
    arguments = parser.parse_args()
    if not all("=" in label for label in arguments.label):
        parser.error("write a label as KEY=VALUE")
    if arguments.join and not has_token():
        parser.error("--join needs the cluster's token in RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH")
    if arguments.workers is None:
        arguments.workers = 1 if arguments.join else 2
    return arguments


def has_token():
    return bool(os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"))


def confine(folder):
    """Ray reads these variables when it is imported. With them it listens on loopback and contacts nobody."""
    if not has_token():
        (folder / "token").write_text(secrets.token_hex(32))
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(folder / "token")
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(confinement(folder))
    # A submitted job runs in the `python` on the head's PATH.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def set_head_store(typed):
    os.environ.pop("TUNE_HEAD_STORE", None)
    if not typed:
        return
    folder = Path(typed).expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise TuneError(f"--head-store: {folder} cannot be made: {error.strerror}") from None
    if typed == DEFAULT_HEAD_STORE and folder.lstat().st_uid != os.getuid():
        raise TuneError(f"{folder} is another user's. Name a folder of your own with --head-store.")
    os.environ["TUNE_HEAD_STORE"] = str(folder)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_node(stack, is_head, **options):
    """Start a node that ends when `stack` closes."""
    node = start_loopback_node(
        is_head,
        include_log_monitor=False,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=free_port(),
        object_store_memory=512 << 20,
        resources={"TPU": 0},
        **options,
    )
    stack.callback(node.stop)
    return node


def start_head(stack, folder, with_jobs):
    if not with_jobs:
        skip_needless_processes()
    head = start_node(
        stack,
        is_head=True,
        num_cpus=0,
        num_gpus=0,
        no_monitor=True,
        temp_dir=str(folder),
        include_dashboard=with_jobs,
        dashboard_host="127.0.0.1",
        dashboard_port=free_port(),
    )
    (folder / "ray_current_cluster").write_text(head.head_address)  # Jobs find their own cluster by this.
    return head


def start_workers(stack, address, arguments):
    skip_needless_processes()
    labels = dict(label.split("=", 1) for label in arguments.label)
    for _ in range(arguments.workers):
        start_node(
            stack, is_head=False, gcs_address=address, num_cpus=arguments.cpus, num_gpus=arguments.gpus, labels=labels
        )


def start_cluster(stack, folder, arguments):
    """Return the lines that tell a shell how to reach it."""
    lines = []
    address = arguments.join
    if not address:
        head = start_head(stack, folder, with_jobs=not arguments.no_jobs)
        address = head.head_address
        if token_path := os.environ.get("RAY_AUTH_TOKEN_PATH"):
            lines.append(f"export RAY_AUTH_TOKEN_PATH={shlex.quote(token_path)}")
        if not arguments.no_jobs:
            lines.append(f"export TUNE_ADDRESS=http://{head.jobs_address}")
        if not arguments.no_jobs and arguments.head_store:
            lines.append(f"# the head keeps results in {os.environ['TUNE_HEAD_STORE']}")
    start_workers(stack, address, arguments)
    return [*lines, f"# ready: the head is at {address}"]


def serve(stack, arguments):
    scratch = tempfile.TemporaryDirectory(prefix="tfc-", dir="/tmp", ignore_cleanup_errors=True)
    folder = Path(stack.enter_context(scratch))
    if not arguments.join and not arguments.no_jobs:
        set_head_store(arguments.head_store)
    confine(folder)
    from tunefleet.cluster.ray.loopback import on_loopback_only  # It imports Ray.

    with on_loopback_only():
        lines = start_cluster(stack, folder, arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("\n".join(lines), flush=True)
    while True:
        time.sleep(3600)


def main():
    arguments = read_arguments()
    try:
        with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
            serve(stack, arguments)
    except TuneError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
