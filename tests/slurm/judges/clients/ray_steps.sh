#!/bin/bash
# Ray as most scripts start it: a step in the background for each node, and then the driver in the script itself.
#SBATCH --nodes=3 --tasks-per-node=1 --cpus-per-task=1 --gpus-per-task=1 --mem=4G
set -e
nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
role="--head --port=6379 --include-dashboard=false"
for node in "${nodes[@]}"; do
    address=$(srun --nodes=1 --ntasks=1 -w "$node" hostname --ip-address)
    srun --nodes=1 --ntasks=1 -w "$node" ray start $role --node-ip-address="$address" --block \
        --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$SLURM_GPUS_PER_TASK" \
        --object-store-memory=100000000 --min-worker-port=0 --max-worker-port=0 > "$node.log" &
    until grep -qs "Ray runtime started" "$node.log"; do kill -0 $!; sleep 0.3; done
    role="--address=${head:=$address}:6379"
done
python -m use_ray
