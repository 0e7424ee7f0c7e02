"""Starts a Ray cluster of several nodes on this machine, on loopback only and behind a token. Ctrl-C ends it.

python deploy/local_cluster.py --workers 2
"""

import argparse
import os
import secrets
import shlex
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, help="how many worker nodes; default: 2, or 1 with --join")
    parser.add_argument("--cpus", type=int, default=1, help="cores for each worker node")
    parser.add_argument("--gpus", type=int, default=0, help="GPUs for each worker node")
    parser.add_argument("--label", action="append", default=[], metavar="KEY=VALUE", help="for each worker node")
    parser.add_argument("--join", metavar="HOST:PORT", help="add the nodes to a running local cluster")
    parser.add_argument("--no-jobs", action="store_true", help="start no Jobs server, which saves memory and time")
    arguments = parser.parse_args()
    if not all("=" in label for label in arguments.label):
        parser.error("write a label as KEY=VALUE")
    if arguments.join and not (os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH")):
        parser.error("--join needs the cluster's token in RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH")
    return arguments


def confine(folder):
    """Ray reads these when it is imported. With them it listens on loopback and contacts nobody."""
    if not os.environ.get("RAY_AUTH_TOKEN") and not os.environ.get("RAY_AUTH_TOKEN_PATH"):
        (folder / "token").write_text(secrets.token_hex(32))
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(folder / "token")
    # Ray asks the cloud metadata addresses where it is running, unless this file exists.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(
        TUNE_USER_HOME=os.environ.get("HOME", ""),
        HOME=str(folder),
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        RAY_AUTH_MODE="token",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_node(head, **options):
    """`ray start` refuses to join a cluster that is confined to loopback, so this uses what that command uses."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": free_port()}
    fixed = {"node_ip_address": "127.0.0.1", "object_store_memory": 512 << 20, "resources": {"TPU": 0}}
    return Node(RayParams(include_log_monitor=False, **ports, **fixed, **options), head=head)


def main():
    arguments, nodes = read_arguments(), []
    with tempfile.TemporaryDirectory(prefix="tfc-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        confine(Path(folder))
        try:
            address, lines = arguments.join, []
            if not address:
                jobs = {
                    "include_dashboard": not arguments.no_jobs,
                    "dashboard_host": "127.0.0.1",
                    "dashboard_port": free_port(),
                }
                nodes.append(start_node(True, num_cpus=0, num_gpus=0, no_monitor=True, temp_dir=folder, **jobs))
                address = nodes[0].gcs_address
                Path(folder, "ray_current_cluster").write_text(address)  # Jobs find their own cluster by this.
                if path := os.environ.get("RAY_AUTH_TOKEN_PATH"):
                    lines.append(f"export RAY_AUTH_TOKEN_PATH={shlex.quote(path)}")
                lines += [f"export TUNE_ADDRESS=http://{nodes[0].webui_url}"] * (not arguments.no_jobs)
            labels = dict(label.split("=", 1) for label in arguments.label)
            for _ in range((1 if arguments.join else 2) if arguments.workers is None else arguments.workers):
                nodes.append(
                    start_node(
                        False, gcs_address=address, num_cpus=arguments.cpus, num_gpus=arguments.gpus, labels=labels
                    )
                )
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            print("\n".join([*lines, f"# ready: the head is at {address}"]), flush=True)
            while True:
                time.sleep(3600)
        except KeyboardInterrupt:
            pass
        finally:
            for node in reversed(nodes):
                node.kill_all_processes(check_alive=False)


if __name__ == "__main__":
    main()
