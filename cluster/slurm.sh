#!/usr/bin/env bash
# Run one distgen command on a Ray cluster made of a Slurm allocation, with a worker on each node.
#   sbatch --nodes 8 cluster/slurm.sh knn cohort.vcz --pheno traits.tsv --scratch /shared/scratch --out run
# Submit it from distgen's folder (or set DISTGEN_HOME), with its environment active. Every node must see the paths.
#SBATCH --job-name=distgen
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
# The steps inherit the token, so it is on no disk and in no command line.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_ADDRESS=${nodes[0]}:$port RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID

# Slurm ends these steps with the job. Only vectors pass through the object store.
start_node() {
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_ON_NODE" --nodelist="$1" \
    ray start --block --num-cpus "$SLURM_CPUS_ON_NODE" --object-store-memory 2000000000 "${@:2}" &
}

# This script runs on the first node, which is the head.
start_node "${nodes[0]}" --head --port "$port" --include-dashboard false
for _ in {1..60}; do
  ray status --address "$RAY_ADDRESS" &>/dev/null && break
  sleep 2
done
for node in "${nodes[@]:1}"; do
  start_node "$node" --address "$RAY_ADDRESS"
done
python "${DISTGEN_HOME:-$SLURM_SUBMIT_DIR}/cluster/wait_for_nodes.py" "${#nodes[@]}" --seconds 300

distgen "$@" --cluster ray --workers "${#nodes[@]}"
