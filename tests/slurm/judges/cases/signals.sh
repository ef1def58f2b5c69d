## scancel ends the script and its steps
job -w n1 <<'.'
#!/bin/bash
srun sh -c 'trap "echo task: TERM > task; exit" TERM; echo > .began; sleep 60 & wait' 2> /dev/null
sleep 60
.
appears .began; try scancel $J; outcome

## a job that ignores TERM is killed
job -o /dev/null --wrap 'trap "" TERM; echo > .began; sleep 60'
appears .began; scancel $J; finish; squeue -h -t all -j $J -o %T

## a signal goes to the steps, the shell or both
cat > job.sh <<'.'
#!/bin/bash
trap 'echo shell >> .got' USR1
srun sh -c 'trap "echo task >> .got" USR1; echo > .began; until [ -e .end ]; do sleep 0.1 & wait; done' &
until [ -e .end ]; do sleep 0.1 & wait $!; done
.
job -o /dev/null job.sh; appears .began
for option in '' --batch; do
    : > .got; scancel $option --signal=USR1 $J; appears .got; sleep 1; echo "$option: $(sort .got | xargs)"
done
touch .end; outcome

## a warning with B: reaches the shell alone, once
cat > job.sh <<'.'
#!/bin/bash
trap 'echo shell >> got' USR1
srun sh -c 'trap "echo task >> got" USR1; until [ -e .end ]; do sleep 0.1 & wait; done' &
until [ -s got ]; do sleep 0.1 & wait $!; done
sleep 2; touch .end; wait
.
batch -t 1 --signal=B:USR1@55 job.sh

## a warning without B: reaches the tasks alone
cat > job.sh <<'.'
#!/bin/bash
trap 'echo shell >> got' USR2
srun sh -c 'trap "echo task >> got; exit 0" USR2; sleep 60 & wait'
.
batch -n2 -t 1 --signal=USR2@55 job.sh

## srun passes signals on to its tasks
batch -w n1 <<'.'
#!/bin/bash
srun sh -c 'trap "echo task: USR1; exit 0" USR1; echo > .began; sleep 60 & wait' &
until [ -e .began ]; do sleep 0.1; done
kill -USR1 $!; wait $!; echo "exit $?"
.

## one step is cancelled, and the job goes on
job <<'.'
#!/bin/bash
srun sh -c 'echo > .began; exec sleep 60' 2> /dev/null; echo "exit $?"
.
appears .began; try scancel $J.0; outcome

## a job that runs out of time
job -w n1 -t 1 --wrap 'echo > .began; sleep 200'; appears .began
sleep 50; finish; squeue -h -t all -j $J -o '%T %t'

## a job requeues itself, and keeps its id
job -w n1 --open-mode=append -e /dev/null <<'.'
#!/bin/bash
echo "$SLURM_JOB_ID, restart ${SLURM_RESTART_COUNT-unset}"
[ -e .again ] && exit
touch .again; scontrol requeue $SLURM_JOB_ID; sleep 60
.
outcome; fields $J Restarts

## a job that may not be requeued
job --no-requeue -o /dev/null --wrap 'sleep 60'; await $J RUNNING
try scontrol requeue $J
fields $J Requeue JobState

## requeuehold
job -o /dev/null --wrap 'sleep 60'; await $J RUNNING
try scontrol requeuehold $J; await $J PENDING; sleep 1; squeue -h -o '%i %T'
