#!/bin/sh
# Replays a small lab's jobs, then runs a real one under a private manager of its own.
set -eu
cd "$(dirname "$0")/.."

TREADLE_HOME=$(mktemp -d)
export TREADLE_HOME
trap 'treadle down > /dev/null; rm -rf "$TREADLE_HOME"' EXIT

show() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

show 'treadle replay examples/lab --conf examples/lab'
show 'treadle run -n 2 --memory 100M -- sh -c '\''echo "task $TREADLE_TASK of job $TREADLE_JOB, on $TREADLE_NODE"'\'
show 'treadle tasks 1'
