## srun starts every task
batch -w 'n[1-2]' -N2 --ntasks-per-node=2 <<'.'
#!/bin/bash
srun sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME $(hostname)' | sort
.

## the variables of a step
batch -w 'n[1-2]' -N2 --ntasks-per-node=2 --gres=gpu:2 --wrap 'srun -l vars | sort'

## the variables of a step on part of the job
batch -N3 --ntasks-per-node=2 --wrap 'srun -N1 -n1 -w n2 vars'

## the variables of srun outside a job
srun -Q -w n2 -n2 -c2 -l vars | sort

## steps on chosen nodes
batch -N3 --ntasks-per-node=2 <<'.'
#!/bin/bash
for options in '-N1 -n1 -w n3' '-N2 -n2 -x n1' '-N2 -n4 -w n1,n3' '-n3' '-N3 -n3 --ntasks-per-node=1' '-N1 -n2 -r 1' '-m cyclic'; do
    echo "$options: $(srun $options -l hostname | sort | xargs)"
done
.

## several steps at once
batch -N3 <<'.'
#!/bin/bash
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    srun -N1 -n1 -w $node sh -c 'hostname > .$(hostname); until [ -s .n1 -a -s .n2 -a -s .n3 ]; do sleep 0.1; done; hostname' &
done | sort
srun -N1 -n1 -w n2 hostname --ip-address
.

## a step waits for the CPUs of another, unless it overlaps
batch -n1 -w n1 --mem=1G <<'.'
#!/bin/bash
srun --mem=100M sh -c 'echo > .began; until [ -e .overlapped ]; do sleep 0.1; done; sleep 1; echo first ends' &
until [ -e .began ]; do sleep 0.1; done
srun --mem=100M --overlap sh -c 'echo overlaps; touch .overlapped'
srun --mem=100M echo second begins 2> /dev/null
wait
.

## steps that share out the GPUs
batch -w n1 -n2 --gres=gpu:2 <<'.'
#!/bin/bash
for name in a b; do
    srun --exact -n1 --gres=gpu:1 sh -c "touch .$name; until [ -e .a -a -e .b ]; do sleep 0.1; done; echo \$CUDA_VISIBLE_DEVICES" &
done | sort
.

## which GPUs a task sees
show='srun -l sh -c "echo \$CUDA_VISIBLE_DEVICES" | sort'
batch -w n1 -n2 --gres=gpu:4 --wrap "$show"
batch -w n1 -n2 --gpus-per-task=2 --wrap "$show"
batch -w 'n[1-2]' -N2 --ntasks-per-node=2 --gpus-per-node=2 --wrap "$show"
batch -w n1 --gres=gpu:2 --wrap 'srun --gres=none vars CUDA; srun --gpus=1 vars CUDA'

## steps are numbered
batch --wrap 'for n in 1 2 3; do srun vars STEP_ID STEPID; done'

## labels
batch -N2 -n12 --ntasks-per-node=6 <<'.'
#!/bin/bash
srun --label echo text | sort
srun -N1 -n1 -ul printf 'one\ntwo\nunended'; echo
srun -N1 -n1 -l sh -c 'echo error >&2' 2>&1 > /dev/null
.

## patterns in a step's file names
batch -w 'n[1-2]' -N2 --ntasks-per-node=2 -J name <<'.'
#!/bin/bash
both='echo out $SLURM_PROCID; echo error $SLURM_PROCID >&2'
srun -o 'task-%j-%t.out' -e 'task-%J-%2t.err' sh -c "$both"
srun -o 'node-%N-%n-%s-%x.out' echo text
srun -o every.out sh -c "$both"; sort -o every.out every.out
srun -N1 -n1 -o twice.out echo one; srun -N1 -n1 -o twice.out echo two
srun -N1 -n1 -o kept.out echo one; srun -N1 -n1 -o kept.out --open-mode=append echo two
srun -o none echo lost
.

## a step's standard input
echo file > .input
batch -w 'n[1-2]' -N2 <<'.'
#!/bin/bash
echo all | srun -l cat | sort
echo none | srun -l --input none cat
echo second | srun -l -i 1 sh -c 'timeout 2 head -1; true'
srun -l -i .input cat | sort
echo 'echo from a pipe' | srun -N1 -n1 sh -s
.

## much data passes through a step unchanged
head -c 3000000 /dev/urandom > .data
srun -Q cat < .data | cmp - .data && echo same

## a step's exit code is its tasks' highest
batch -w n1 -n3 <<'.'
#!/bin/bash
srun sh -c 'exit $SLURM_PROCID' 2> .errors; echo "exit $?"; sort .errors
srun sh -c 'exit 4' 2> /dev/null; echo "exit $?"
srun -n1 sh -c 'kill -KILL $$'; echo "exit $?"
srun -n1 sh -c 'kill -TERM $$'; echo "exit $?"
.

## a program that cannot be run
batch -w n1 <<'.'
#!/bin/bash
touch .plain
for program in no-such-program ./.plain; do srun $program 2> .errors; echo "exit $?"; sort .errors; done
.

## one bad task ends the others only if asked
batch -w 'n[1-2]' -N2 <<'.'
#!/bin/bash
task='[ $SLURM_PROCID = 0 ] && exit 3; sleep $0; echo survived'
srun sh -c "$task" 2 2> /dev/null; echo "exit $?"
srun --kill-on-bad-exit sh -c "$task" 30 2> /dev/null; echo "exit $?"
.

## steps that ask for more than the job has
batch -w n1 -n2 --gres=gpu:1 --mem=1G <<'.'
#!/bin/bash
for options in -N2 -n3 -c3 '-w n2' --gres=gpu:2 --mem=2G --nonsense; do
    echo "srun $options"; srun $options true; echo "exit $?"
done
srun; echo "exit $?"
.

## a step's folder and variables
mkdir inner
batch <<'.'
#!/bin/bash
export ONE=1 TWO=2
srun -D inner pwd
(cd inner; srun pwd)
srun --export=ONE,THREE=3 /bin/sh -c 'echo "$ONE,$TWO,$THREE"'
srun --export=ALL,THREE=3 sh -c 'echo "$ONE,$TWO,$THREE"'
.

## srun finds its job from the id alone
batch -w n1 -c2 -e /dev/null <<'.'
#!/bin/bash
id=$SLURM_JOB_ID; unset $(env | grep -o '^SLURM_[A-Z_]*' | grep -v SLURM_CONF)
SLURM_JOB_ID=$id srun -n1 --cpu-bind=q --cpus-per-task=2 --nodes=1 vars JOB_ID NTASKS CPUS_PER_TASK STEP_NODELIST
.

## srun joins a job from outside
job -w n3 -o /dev/null --wrap 'sleep 60'; await $J RUNNING
try srun --jobid $J --overlap hostname
scancel $J; finish
try srun --jobid $J hostname

## srun outside a job
try srun -Q -w n2 hostname
try srun -Q -w n2 sh -c 'exit 5'
try srun -p nowhere true
srun -Q -N3 -l hostname | sort
J=$(srun -Q sh -c 'echo $SLURM_JOB_ID'); outcome
J=$(srun -Q sh -c 'echo $SLURM_JOB_ID; exit 5' 2> /dev/null); outcome

## salloc runs its command where it is typed
salloc -w 'n[2-3]' -N2 sh -c 'hostname; srun hostname | sort; exit 4' 2> .errors; echo "exit $?"
grep -E 'Granted|Relinquishing' .errors

## the variables of salloc
salloc -Q -w n1 -n2 --gres=gpu:1 -J name vars

## PMI's variables
batch -w 'n[1-2]' -N2 --wrap 'srun --mpi=pmi2 -l vars PMI_RANK PMI_SIZE PMI_JOBID | sort; srun --mpi=none vars PMI_'

## the end of the script ends its steps
batch -w 'n[1-2]' -N2 -o /dev/null <<'.'
#!/bin/bash
srun -N1 -n1 -w n2 sh -c 'echo > .began; sleep 4; touch outlived' &
until [ -e .began ]; do sleep 0.1; done
.
sleep 5
