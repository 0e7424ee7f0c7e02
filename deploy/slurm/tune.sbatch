#!/usr/bin/env bash
# Runs one job on a Slurm allocation. Before the time limit it saves the job and requeues itself, and then resumes it.
#
#   sbatch deploy/slurm/tune.sbatch submit gemm --budget 5000
#   sbatch --nodes=4 --gpus-per-node=4 --time=4:00:00 deploy/slurm/tune.sbatch submit gemm-cuda --budget all
#   sbatch deploy/slurm/tune.sbatch resume JOB
#
# First activate an environment that all nodes see, with `tunefleet[cuda]` for NVIDIA's GPUs. They must also see the
# folder that you submit from, and the store.
#
# What has been run: scripts/check-slurm, on Slurm 22.05 with two nodes on one machine, and CUDA on the stand-in driver.
# No real GPU, and no site's cgroups, accounting or shared file system.
#
#SBATCH --job-name=tunefleet
#SBATCH --time=1:00:00
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
set -euo pipefail

say() { echo "tune.sbatch: $*" >&2; }

fail() {
    say "$@"
    exit 2
}

# The commands that follow and end the job take its store from TUNE_STORE.
read_arguments() {
    [[ ${1:-} == submit || ${1:-} == resume ]] || fail "give a command, such as: sbatch tune.sbatch submit gemm"
    [[ $1 == submit || ${2:--} != -* ]] || fail "give the job's id next, as in: sbatch tune.sbatch resume JOB"
    local word previous=
    for word in "$@"; do
        case $word in
            --address | --address=* | --detach | --no-ray | --json) fail "${word%%=*} does not go with this script" ;;
            --store=*) export TUNE_STORE=${word#--store=} ;;
        esac
        [ "$previous" != --store ] || export TUNE_STORE=$word
        previous=$word
    done
}

free_port() {
    python3 -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])'
}

# Prints the address at which the allocation's last node reaches this one. Connecting a UDP socket sends nothing.
own_address() {
    local neighbour
    neighbour=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | tail -n 1)
    neighbour=$(scontrol show node "$neighbour" | grep -oP 'NodeAddr=\K\S+')
    python3 -c 'import socket, sys
with socket.socket(type=socket.SOCK_DGRAM) as route:
    route.connect((sys.argv[1], 9))
    print(route.getsockname()[0])' "$neighbour"
}

# Takes the options of `ray start`. Fixed ports would clash with another Ray's on the same node.
run_ray() {
    exec ray start --block --resources='{"TPU": 0}' --dashboard-agent-listen-port=0 \
        --min-worker-port=0 --max-worker-port=0 "$@" >/dev/null
}

# Runs on every node. It takes the head's address and Ray's folder.
run_node() {
    # On the head's node the folder is there already, and must last as long as the head.
    if mkdir -m 700 "$2" 2>/dev/null; then
        trap "rm -rf $(printf %q "$2")" EXIT
    fi
    if [[ -e /dev/kfd && -n ${ROCR_VISIBLE_DEVICES:-} ]]; then
        # Ray needs HIP's variable, which counts among the GPUs that Slurm has left visible.
        HIP_VISIBLE_DEVICES=$(seq -s , 0 $((SLURM_GPUS_ON_NODE - 1)))
        export HIP_VISIBLE_DEVICES
        unset CUDA_VISIBLE_DEVICES
    fi
    # A start fails if it takes 30 s, as on a slow file system, or if nodes that share /tmp race for a socket.
    for _ in 1 2 3; do
        (run_ray --address="$1" --num-cpus="$SLURM_CPUS_ON_NODE" --num-gpus="${SLURM_GPUS_ON_NODE:-0}") && return
    done
}

# Takes how many Ray nodes to wait for. Those that take longer than two minutes join the running job.
await_nodes() {
    timeout 120 python3 -c 'import ray, sys, time
ray.init(sys.argv[1], logging_level="ERROR", log_to_driver=False)
while len(ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)' "$TUNE_ADDRESS" "$1" >/dev/null || say "not every node has joined Ray; going on without waiting"
}

# The token is only ever in the environment, which srun hands on.
start_cluster() {
    RAY_AUTH_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(32))')
    export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 RAY_worker_niceness=0
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ RAY_ENABLE_UV_RUN_RUNTIME_ENV=0
    unset RAY_ADDRESS RAY_AUTH_TOKEN_PATH
    local address port client_port
    address=$(own_address)
    port=$(free_port)
    client_port=$(free_port)
    export TUNE_ADDRESS=$address:$port
    # The path must be short, since Ray's sockets lie deep inside.
    ray_folder=$(mktemp -d /tmp/tfs-XXXXXXXX)
    # With this file in its home, a head does not ask the cloud metadata addresses where it is running.
    echo '{}' >"$ray_folder/ray_bootstrap_config.yaml"
    # Only the nodes that srun starts have to know which of AMD's GPUs are ours.
    unset ROCR_VISIBLE_DEVICES
    PYTHONUSERBASE=$(python3 -c 'import site; print(site.getuserbase())') HOME=$ray_folder \
        run_ray --head --node-ip-address="$address" --port="$port" --ray-client-server-port="$client_port" \
        --temp-dir="$ray_folder" --include-dashboard=false --num-cpus=0 --num-gpus=0 &
    head=$!
    until [ -e "$ray_folder/ray_current_cluster" ]; do
        kill -0 "$head" 2>/dev/null || { say "Ray's head did not start"; exit 1; }
        sleep 0.5
    done
    srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --whole --cpu-bind=none --export=ALL --mpi=none \
        --kill-on-bad-exit=0 --wait=0 --quiet \
        bash -c "$(declare -f run_ray run_node); run_node \"\$@\"" node "$TUNE_ADDRESS" "$ray_folder" &
    await_nodes $((SLURM_JOB_NUM_NODES + 1))
}

stop_cluster() {
    [ -n "$head" ] || return 0
    # This reaches the step that srun started, and not this script.
    scancel --quiet --signal=TERM "$SLURM_JOB_ID" || true
    kill "$head" 2>/dev/null || true
    wait || true
    rm -rf "$ray_folder"
    head=
}

# Prints the job that this file has started before a requeue, if any. It has its label from its first row on.
labelled_job() {
    tunefleet jobs --label "$label" --json | python3 -c 'import json, sys
for listed in json.load(sys.stdin)[-1:]:
    print(listed["job"])'
}

count_trials() {
    tunefleet sql --csv "select count(*) from trials where job = '$job'" | tail -n 1
}

# Returns the exit code of `tune status --watch`. A signal ends the job, which stores all that it has measured.
follow_job() {
    tunefleet status "$job" --watch &
    local watcher=$!
    while [ -z "$stop" ] && kill -0 "$watcher" 2>/dev/null; do
        sleep 1 || true
    done
    [ -z "$stop" ] || tunefleet cancel "$job" >/dev/null || true
    wait "$watcher"
}

read_arguments "$@"
command -v tunefleet >/dev/null || fail "tunefleet is not on PATH. Activate its environment before sbatch."
PATH=$(dirname "$(realpath "$(command -v tunefleet)")"):$PATH

stop=
head=
trap 'stop=${stop:-time-limit}' USR1
# After scancel nothing follows, and after pre-emption Slurm requeues by itself.
trap 'stop=ended' TERM
trap stop_cluster EXIT

# On one node the job starts a private Ray, which has a token too and listens on loopback only.
export TUNE_ADDRESS=local
[ "$SLURM_JOB_NUM_NODES" = 1 ] || start_cluster

label=slurm_job=${SLURM_CLUSTER_NAME:-}-$SLURM_JOB_ID
trials_before=0
if [[ $1 == submit && ${SLURM_RESTART_COUNT:-0} != 0 ]]; then
    job=$(labelled_job)
    [ -z "$job" ] || set -- resume "$job"
fi
if [ "$1" = resume ]; then
    job=$(tunefleet "$@" --detach --address "$TUNE_ADDRESS")
    trials_before=$(count_trials)
else
    job=$(tunefleet "$@" --detach --label "$label")
fi
say "job $job runs on $SLURM_JOB_NODELIST"

code=0
follow_job || code=$?
stop_cluster
if [[ $stop == time-limit && $code == 130 ]]; then
    if [ "$(count_trials)" != "$trials_before" ]; then
        say "the time limit is near. Job $job is saved, and goes back into the queue."
        exec scontrol requeue "$SLURM_JOB_ID"
    fi
    say "job $job has measured nothing in this whole allocation, so it is not requeued. Resume it with a longer --time."
fi
exit "$code"
