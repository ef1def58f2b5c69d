# Runs one process and records how it ended, whether or not the agent is still there.
#
#   wrapper.sh [CGROUP_FILE...] -- [COMMAND_THAT_CONFINES...]
#
# Descriptors: 3 the start script, 4 its notes, 6 hangs up its input, 7 claims its devices, 9 the locked status file.
# The wrapper keeps the agent's rights, so it stays out of the task's cgroup and reads nothing that the job supplied.

trap : HUP INT QUIT USR1 USR2 ALRM PIPE
trap 'echo terminated >&9' TERM  # as every process is when the machine shuts down
echo "pid $$" >&9
exec 8>&2 2>/dev/null
(
    while [ "$1" != -- ]; do
        echo 0 >"$1" || { echo "fault cannot join ${1%/*}" >&9; exit 125; }
        shift
    done
    shift
    exec 2>&8 6>&- 7>&- 8>&- 9>&-
    [ $# = 0 ] || exec "$@" /bin/sh /proc/self/fd/3
    . /proc/self/fd/3
)
code=$?
echo "exit $code" >&9
echo >&6
exit $code
