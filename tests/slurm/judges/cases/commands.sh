## squeue's usual listings
job -w n1 -J running -t 30 -o /dev/null --wrap 'sleep 60'; await $J RUNNING
job -H -N2 -p short -J a-long-name-indeed --wrap true
squeue
squeue --long
squeue --me --noheader

## squeue's format letters
job -w 'n[1-2]' -N2 --ntasks-per-node=2 -c2 --mem=1G --gres=gpu:1 -t 1:30:00 -J name -C ib --comment text -o /dev/null --wrap 'sleep 60'
await $J RUNNING
letters i A j u U g P t T D C c m b l N R r B k f x n Z F K E V S e M

## squeue's format letters for a waiting job
job -H -n2 --wrap true
letters t T D C m b l L M N R r B S e

## squeue's widths and long formats
job -H -J a-long-name --wrap true
squeue -o '[%5j][%.15j][%15j][%.3t]'
squeue -o '"%i","%j","%t","%M","%L","%D","%C","%m","%b","%R"'
squeue -O 'JobID,Name:6,State:.12,NumNodes:3|,Partition:'
SQUEUE_FORMAT='%i;%j' squeue

## squeue's filters
job -H -J one --wrap true; one=$J
job -J two -p short -w n3 -o /dev/null --wrap 'sleep 60'; await $J RUNNING
for filter in '-n one' '--name=one,two' '-p short' '-t PD' '-t running,pending' '-w n3' '-u root' '-u games' "-j $one" "--job $one,$J" '-S -j'; do
    echo "$filter: $(squeue -h -S j -o %j $filter | xargs)"
done

## squeue's errors
try squeue -j 999999
try squeue -h -j 999998,999999
try squeue -j abc
try squeue -h -p nowhere
try squeue --nonsense

## squeue lists an ended job only when asked
batch -o /dev/null --wrap true
try squeue -h -j $J
try squeue -h -t all -j $J -o '%i %t %T'

## squeue lists steps
job -w n1 -o /dev/null --wrap 'srun -J inner sh -c "echo > .began; sleep 60"'; appears .began
squeue --steps -o '%i %j %P %u %N' | sort

## sinfo on an idle cluster
sinfo
sinfo -o %P
sinfo -N
sinfo -s
sinfo -h -p short -o '%R %a %l %D %T %N'
sinfo -N -o '%N|%P|%c|%m|%G|%f' | sort

## sinfo on a busy cluster
job -w n1 --exclusive -o /dev/null --wrap 'sleep 60'; await $J RUNNING
job -w n2 -c2 -o /dev/null --wrap 'sleep 60'; await $J RUNNING
sinfo
sinfo -h -N -p main -o '%n %t %T %C'
sinfo -h -t idle -o '%P %N'
sinfo -h -o '%P %F %A'

## a drained node
try scontrol update nodename=n3 state=drain reason=repairs
sinfo -h -N -p main -o '%N %t %T %E'
try scontrol update nodename=n3 state=resume
eventually prints idle sinfo -h -p main -n n3 -o %t

## host lists
try scontrol show hostnames 'n[01-02],x'
try scontrol show hostname 'a[1-2]b[8-10]'
try scontrol show hostlist n1,n2,n3,x7
try scontrol show hostlistsorted n3,n1,n2
SLURM_NODELIST='n[2-3]' try scontrol show hostnames
try scontrol show hostnames

## scontrol shows a job
printf '#!/bin/sh\nsleep 60\n' > job.sh
job -w 'n[1-2]' -N2 --ntasks-per-node=2 -c2 --mem=1G --gres=gpu:1 -t 90 -J name -o /dev/null -e %j.err job.sh; await $J RUNNING
fields $J JobId JobName UserId GroupId JobState Reason Dependency Requeue Restarts BatchFlag ExitCode TimeLimit SubmitTime StartTime \
    Partition NodeList BatchHost NumNodes NumCPUs NumTasks CPUs/Task MinMemoryNode Command WorkDir StdIn StdOut StdErr TresPerNode
scontrol -o show job $J | wc -l
scancel $J; finish; rm *.err

## scontrol shows nodes, partitions and settings
scontrol show node n1 | tr ' ' '\n' | grep -E '^(NodeName|CPUAlloc|CPUTot|AvailableFeatures|Gres|RealMemory|AllocMem|State|Partitions)=' | sort
scontrol show partition short | tr ' ' '\n' | grep -E '^(PartitionName|Default|MaxTime|Nodes|State|TotalCPUs|TotalNodes)=' | sort
scontrol show config | grep -E '^(ClusterName|MinJobAge|MaxArraySize) ' | sed 's/= [0-9]\+/= N/'

## scontrol holds, changes and releases
job --begin=now+1hour -t 10 --wrap true
try scontrol hold $J
try scontrol update JobId=$J TimeLimit=5
try scontrol release $J
squeue -h -o '%T %l'

## scontrol's errors
try scontrol show job 999999
try scontrol show node n9
try scontrol show partition nowhere
try scontrol requeue 999999
try scontrol hold 999999
try scontrol nonsense

## scancel's filters
for name in a b c d; do job -H -J $name --wrap true; done
job -H -J e -p short --wrap true
left() { echo "$*: $(scancel "$@"; squeue -h -S j -o %j | xargs)"; }
left -n a
left -p short
left -t RUNNING -u root
left $((J - 1)) $((J - 2))
left --me

## scancel's errors
try scancel 999999
try scancel
try scancel abc
try scancel -s NOPE 999999
batch -o /dev/null --wrap true; try scancel $J

## sacct's usual listing
job -w n1 -n2 -A root -J name -o /dev/null --wrap 'srun true; srun --exact -n1 sh -c "exit 2"; exit 3'; accounted
sacct -j $J
sacct -j $J -X --brief

## sacct's formats
job -w 'n[1-2]' -N2 -c2 --mem=1G --gres=gpu:1 -t 90 -J a-rather-long-name -o /dev/null --wrap true; accounted
sacct -X -j $J -o JobID,State,NodeList --parsable2
sacct -X -j $J -p -o jobidraw,jobname,user,partition
sacct -X -j $J -n -o 'jobid,state%20,jobname%8,nodelist%-12,exitcode'
sacct -X -j $J -P --delimiter=, -o NNodes,NCPUS,ReqMem,Timelimit,TimelimitRaw,Submit,Eligible,Start,End,Suspended,Cluster,WorkDir
sacct -X -j $J -P -o AllocTRES,ReqTRES

## sacct's states
job -H -J states --wrap true; held=$J
job -J states -o /dev/null --wrap 'sleep 60'; await $J RUNNING; scancel $J; accounted
job -J states -o /dev/null --wrap false; accounted
sacct -X -n -P -j $held,$((J - 1)) -j $J -o JobID,State,ExitCode
sacct -X -n -P --name states -S now-1hour -E now+1hour -s F -o JobID,State

## sacct of an array
job -a 0-2 -o /dev/null --wrap 'exit $SLURM_ARRAY_TASK_ID'; accounted 3
sacct -X -n -P -j $J -o JobID,State,ExitCode
sacct -n -P -j ${J}_1 -o JobID,JobName

## sacct's errors
try sacct -n -j 999999
try sacct -j 999999 -o Nonsense
try sacct -j abc

## versions
for command in sbatch srun salloc squeue sacct scancel scontrol sinfo; do $command --version; done
