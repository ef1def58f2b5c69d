## the elements of an array
job -a 1-7:3 --wrap 'vars ARRAY'; finish

## each element has an id of its own
job -a 0-2 -o '.%a-%j' --wrap 'echo $SLURM_JOB_ID $SLURM_ARRAY_JOB_ID'; finish
for file in .[012]-*; do echo "$file: $(cat $file)"; done

## ways to write the indexes
for indexes in 3 1,5,9 0-9%2 1-9:2 0-90:3 1-3,7-8 '[21,22,23]'; do job -H -a "$indexes" --wrap true; done
squeue -h -S i -o '%i|%F|%K'

## an element with several nodes and tasks
job -a 0-1 -w 'n[1-2]' -N2 --ntasks-per-node=2 -o '%A_%3a.out' <<'.'
#!/bin/bash
srun sh -c 'echo $SLURM_ARRAY_TASK_ID $SLURM_PROCID $(hostname)' | sort
.
finish

## a limit on running elements
job -a 0-4%2 -o /dev/null --wrap 'echo > .$SLURM_ARRAY_TASK_ID; sleep 60'; appears .0; appears .1; sleep 1
squeue -h -o '%i %t' | sort
squeue -h -r -o '%i %t' | sort
squeue -h -t PD -o %r

## elements are cancelled one by one
job -H -a 0-9 --wrap true
scancel ${J}_3; scancel "${J}_[5-7]"
squeue -h -r -o %K | sort | xargs
scancel $J; squeue -h

## elements are held and released one by one
job -H -a 0-2 --wrap 'echo ran'
try scontrol release ${J}_1; appears slurm-${J}_1.out; finish ${J}_1
squeue -h -r -o '%i %T' | sort

## an element requeues itself
job -a 0-1 --open-mode=append -e /dev/null <<'.'
#!/bin/bash
echo "restart ${SLURM_RESTART_COUNT-unset}"
[ $SLURM_ARRAY_TASK_ID = 0 -o -e .again ] && exit
touch .again; scontrol requeue ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; sleep 60
.
finish

## waiting for an array gives its worst exit code
try sbatch --wait -a 0-2 -o /dev/null --wrap 'exit $SLURM_ARRAY_TASK_ID'

## dependencies on success and failure
job -H -o /dev/null --wrap true; good=$J
job -H -o /dev/null --wrap false; bad=$J
for kind in afterok:$good afterany:$bad afternotok:$bad after:$good afterok:$good,afternotok:$bad "afterok:$bad?afterok:$good"; do
    job -d "$kind" -o /dev/null --wrap "echo '$kind' >> .ran"
done
sleep 1; squeue -h -S i -o '%i %t %r'; cat .ran 2> /dev/null
scontrol release $good $bad; eventually idle; sort .ran

## a dependency that can never be met
batch -o /dev/null --wrap false
job -d afterok:$J --wrap 'echo ran'; sleep 2; squeue -h -t all -j $J -o %T
job -d afterok:$((J - 1)) --kill-on-invalid-dep=yes --wrap 'echo ran'; finish; squeue -h -t all -j $J -o %T

## a dependency on a whole array, and element by element
job -H -a 0-1 -o /dev/null --wrap 'echo first $SLURM_ARRAY_TASK_ID >> order'; first=$J
job -a 0-1 -d aftercorr:$first -o /dev/null --wrap 'echo second $SLURM_ARRAY_TASK_ID >> order'; second=$J
job -d afterok:$second -o /dev/null --wrap 'echo last >> order; vars DEPENDENCY >> order'
scontrol release ${first}_1; finish ${second}_1; scontrol release ${first}_0; finish

## singleton
for n in 1 2 3; do job -J one -d singleton -o /dev/null --wrap "echo begin $n >> order; sleep 0.5; echo end $n >> order"; done
finish
