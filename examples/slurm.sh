#!/usr/bin/env bash
# Completes a directory of scans as a Slurm array. Submit it again to resume.
# Usage: sbatch examples/slurm.sh SCANS OUT [SHARDS]
# One task again: sbatch --array=3 examples/slurm.sh SCANS OUT
# Another size: sbatch --array=1-32 examples/slurm.sh SCANS OUT 32
#SBATCH --job-name=wf-complete
#SBATCH --array=1-8
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=02:00:00
#SBATCH --requeue
set -euo pipefail

# Not SLURM_ARRAY_TASK_COUNT, which counts only the tasks of this submission.
shard_count=${3:-8}
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
exec wf complete "$1" -o "$2/" --shard "$SLURM_ARRAY_TASK_ID/$shard_count" --skip-existing --json
