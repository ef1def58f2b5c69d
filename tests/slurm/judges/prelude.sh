# What every case may call. Each wait gives up after a minute, and says so in the transcript.
export LC_ALL=C TZ=UTC
unset COLUMNS

eventually() {
    local end=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < end)) || { echo "gave up waiting: $*"; exit 99; }
        sleep 0.3
    done
}
in_state() { [ "$(squeue -h -t all -j "$1" -o %T | sort -u)" = "$2" ]; }
gone() { [ -z "$(squeue -h -j "$1" -o %i 2> /dev/null)" ]; }
idle() { [ -z "$(squeue -h)" ]; }
prints() { [ "$("${@:2}")" = "$1" ]; }
in_books() {  # Slurm's database learns of a job in parts, and late
    sacct -n -P -j "$1" -o Partition,State > .books && [ "$(grep -c '^main' .books)" = "$2" ] && ! grep -qE 'PENDING|RUNNING' .books
}

job() { J=$(sbatch --parsable "$@") || { echo "sbatch: exit $?"; exit; }; }  # submits, and sets J
await() { eventually in_state "$1" "$2"; }
appears() { eventually test -s "$1"; }
finish() { eventually gone "${1:-$J}"; }
accounted() { finish; eventually in_books $J "${1:-1}"; }  # takes the number of elements
fields() { scontrol show job "$1" | tr ' ' '\n' | grep -E "^($(echo "${*:2}" | tr ' ' '|'))=" | sort; }
ended() { fields $J JobState ExitCode | xargs > .outcome; ! grep -qE 'PENDING|RUNNING|COMPLETING|REQUEUED' .outcome; }
outcome() { eventually ended; cat .outcome; }
batch() { job "$@"; outcome; }  # the script comes on standard input, or by --wrap
letters() {  # each of squeue's columns on a line, for the only job
    squeue -o "$(printf '%%%s;' "$@")" | awk -F';' 'NR == 1 { split($0, titles) } NR > 1 { for (i = 1; i < NF; i++) print titles[i], $i }'
}
try() { echo "\$ $*"; "$@" 2>&1; echo "exit $?"; }
