#!/usr/bin/env bash
# Completes a directory of scans in several processes. After a kill, run it again to resume.
# Usage: examples/batch.sh SCANS OUT [PROCESSES]
set -euo pipefail
input_directory=$1
output_directory=$2
process_count=${3:-2}

# The processes share the cores, so each takes one.
export OMP_NUM_THREADS=1

# With GNU parallel, put `parallel -j "$process_count"` in place of `xargs -P "$process_count" -I{}`.
seq "$process_count" | xargs -P "$process_count" -I{} \
    wf complete "$input_directory" -o "$output_directory/" --shard "{}/$process_count" --skip-existing --json
