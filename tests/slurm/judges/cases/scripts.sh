## a script runs once, on its first node
batch -N3 <<'.'
#!/bin/bash
hostname
.

## what sbatch prints
printf '#!/bin/sh\necho "$#: $1, $2"\n' > job.sh
try sbatch job.sh one 'two words'
try sbatch --parsable job.sh -n --nodes=2
try sbatch --quiet -o /dev/null job.sh
try sbatch --wait -o /dev/null --wrap 'exit 7'
eventually idle

## the variables of a plain job
batch -w n1 --wrap vars

## the variables of a job with tasks, CPUs and memory
batch -w 'n[1-2]' -N2 --ntasks-per-node=2 -c2 --mem=2G -J train --wrap vars

## the variables of a job with GPUs
batch -w n2 --gres=gpu:2 --wrap vars
batch -w 'n[1-2]' -N2 --gpus-per-node=3 --mem-per-gpu=1G --wrap vars
batch -w n1 --gpus=2 --cpus-per-gpu=2 --wrap vars

## directives end at the first command, and the command line beats them
batch -J outer <<'.'
#!/bin/bash
#SBATCH --job-name=inner
#SBATCH -c 2 --mem-per-cpu 100   # a comment
#sbatch --nodes=2
 #SBATCH --nodes=3
##SBATCH --nodes=3

# more comments
#SBATCH --output="two words.%j"
vars JOB_NAME NNODES CPUS_PER_TASK MEM_PER
#SBATCH --ntasks=4
vars NTASKS
.

## variables stand between directives and the command line
cat > job.sh <<'.'
#!/bin/sh
#SBATCH -J directive -t 5
squeue -h -j $SLURM_JOB_ID -o '%j %l %P'
.
SBATCH_JOB_NAME=variable SBATCH_PARTITION=short batch job.sh
SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=7 batch -J line job.sh

## a job is named after its script
mkdir folder; printf '#!/bin/sh\nvars JOB_NAME\n' | tee folder/train.sh > .piped
batch folder/train.sh
batch < .piped
batch /dev/stdin < .piped

## the script is copied when it is submitted
printf '#!/bin/sh\necho first\n' > job.sh
job --hold job.sh
printf '#!/bin/sh\necho second\n' > job.sh
scontrol release $J; outcome

## the interpreter is the first line's
batch <<'.'
#!/bin/bash -eu
echo "$-" | tr -cd eu; echo
false
echo not reached
.
batch <<'.'
#!/usr/bin/awk -f
BEGIN { print "awk" }
.

## scripts that are refused
echo 'echo hello' > bare.sh; : > empty.sh; printf '#!/bin/sh\r\necho\r\n' > dos.sh
try sbatch bare.sh
try sbatch empty.sh
try sbatch dos.sh
try sbatch missing.sh
try sbatch --wrap true bare.sh

## exit codes and signals of the script
batch --wrap 'exit 3'
batch --wrap 'kill -KILL $$'
batch -w n1 --wrap 'srun false; true'

## output and errors, apart and together
batch --wrap 'echo out; echo error >&2'
batch -o a.out -e a.err --wrap 'echo out; echo error >&2'
batch -e b.err --wrap 'echo out; echo error >&2'
batch -o /dev/null --wrap 'echo out; echo error >&2'

## patterns in the script's file name
batch -w n2 -J name -o '%x_%j_%J_%u_%N_%n_%t_%s_%%.out' --wrap 'echo text'
batch -o 'wide-%8j-%3t.out' --wrap 'echo text'
batch -o 'no-array-%A-%a.out' --wrap 'echo text'

## output is truncated unless it is appended to
echo old | tee one two > /dev/null
batch -o one --wrap 'echo new'
batch -o two --open-mode=append --wrap 'echo new'

## a missing folder for the output fails the job
job -o missing/out --wrap 'touch ran'; finish; squeue -h -t all -j $J -o %T

## the working folder, and standard input
mkdir inner; echo line > inner/input
batch -D inner --wrap 'pwd; vars SUBMIT_DIR; cat'
batch -D inner -i input --wrap cat

## exported variables
export ONE=1 TWO=2
show='echo "$ONE,$TWO,$THREE"; echo "${SLURM_EXPORT_ENV-unset}"'
batch --wrap "$show"
batch --export=ALL,THREE=3 --wrap "$show"
batch --export=ONE,THREE=3 --wrap "$show"
batch --export=NONE --wrap "$show"

## the umask is the submitter's
umask 027
batch --wrap 'umask; touch made; stat -c %a made'

## a job takes no variables from the job in which it was submitted
salloc -Q -n2 -w n1 --gres=gpu:1 -J parent sbatch --wait -w n2 -n1 -J child -o child.out --wrap 'vars JOB_ID JOB_NAME NODELIST TASKS GPUS CUDA'

## nodes by name, feature, partition and GPU type
where() { job -o .where "$@" --wrap 'echo $SLURM_JOB_NODELIST'; finish; echo "$*: $(cat .where)"; }
where -x 'n[1-2]'
where -w n1,n3
where -C fast
where -C 'ib&fast'
where -N2 -C 'fast|old'
where -N2 -p short
where --gres=gpu:v100:1
where -N2 --gpus-per-node=a100:1

## whole nodes
batch -w n1 --exclusive --wrap 'vars CPUS GPUS CUDA TASKS'
batch -w n1 --exclusive --gres=gpu:1 -n2 --wrap 'vars CPUS GPUS CUDA TASKS'
job -w n1 --mem=0 --wrap 'vars MEM_; sleep 60' -e /dev/null; await $J RUNNING
job -w n1 --wrap true; sleep 2; squeue -h -o '%i %t'

## tasks without a number of nodes
batch -n 8 -w n1 --wrap 'vars NNODES TASKS'
batch -n 16 --wrap 'vars NNODES TASKS CPUS'
batch -n 6 -c 4 --wrap 'vars NNODES TASKS CPUS'

## tasks that do not divide evenly
batch -N2 -n4 --wrap 'vars TASKS_PER_NODE CPUS_PER_NODE'
batch -n 11 --wrap 'vars TASKS_PER_NODE CPUS_PER_NODE'

## requests that no node could meet
try sbatch -p nowhere --wrap true
try sbatch -N 4 --wrap true
try sbatch -c 9 --wrap true
try sbatch --mem=17G --wrap true
try sbatch --gres=gpu:5 --wrap true
try sbatch --gres=gpu:h100:1 --wrap true
try sbatch --gres=fpga:1 --wrap true
try sbatch -C nothing --wrap true
try sbatch -w n9 --wrap true
try sbatch -p short -w n1 --wrap true
try sbatch -p short -t 11 --wrap true

## options that make no sense
try sbatch --nonsense --wrap true
try sbatch -t soon --wrap true
try sbatch --mem=lots --wrap true
try sbatch -n 0 --wrap true
try sbatch -N x --wrap true
try sbatch --mem=1G --mem-per-cpu=1G --wrap true
try sbatch --array=5-1 --wrap true
try sbatch --signal=NOPE --wrap true
try sbatch -d after --wrap true
try sbatch -H -d afterok:999999 --wrap true

## spellings of time and memory
for time in 90 1:30 1:30:00 2-0 2-3:04 2-3:04:05 0 UNLIMITED; do job -H -t $time --wrap true; done
for memory in 100 100M 2g 2GB 2048K; do job -H --mem $memory --wrap true; done
squeue -h -S i -o '%l %m'

## options that are only recorded
job -H -A root -q normal --comment 'a comment' --mail-type=END --mail-user=ann@example.org --wckey=key --wrap true
squeue -h -o '%a|%q|%k'
fields $J Account QOS MailUser MailType

## a start in the future
job --begin=now+1hour --wrap true; squeue -h -j $J -o '%T %r'; scancel $J
start=$(date +%s); batch --begin=now+4 --wrap "[ \$(date +%s) -ge $((start + 3)) ]"
