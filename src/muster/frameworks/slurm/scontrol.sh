#!/bin/sh
stop() { echo "scontrol: error: $1" >&2; exit 1; }
case "$1 $2" in
  'show hostname' | 'show hostnames')
    case $3 in *'['*) stop "Muster's scontrol expands only the job's own list of nodes" ;; esac
    echo "${3:-$SLURM_JOB_NODELIST}" | tr , '\n'
    ;;
  "requeue $SLURM_JOB_ID" | "requeue ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID")
    [ "$MUSTER_REQUEUE_CODE" ] || stop 'the job cannot be requeued, since it has --no-requeue'
    # Once the task's shell is gone, what it has started is stopped as any task's leftovers are.
    echo "$MUSTER_REQUEUE_CODE" >"$MUSTER_FOLDER/status"
    kill -KILL "$MUSTER_SHELL_PID"
    ;;
  *) stop "Muster's scontrol has only \`show hostnames\`, and \`requeue\` of the job itself" ;;
esac
