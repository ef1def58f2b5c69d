#!/bin/bash
# Ray as its manual starts it: the same command on every node.
#SBATCH --nodes=2 --tasks-per-node=1 --cpus-per-task=1 --gpus-per-task=1 --mem=4G
nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" "$PYTHONPATH/apart.sh" \
    ray symmetric-run --address "${nodes[0]}:6379" --min-nodes "$SLURM_JOB_NUM_NODES" \
    --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$SLURM_GPUS_PER_TASK" --object-store-memory=100000000 \
    -- python -m use_ray
