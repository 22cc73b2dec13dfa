# srun within a job. It is three processes, so that none has to read a pipe and handle signals at once:
#
# - The first only waits, and writes each signal that it gets to the second.
# - The second passes those on to the tasks. If its input ends early, srun was killed, and so are they.
# - The third starts the tasks, here and through the mailbox, and reports how each ends.

take_step_number() {
  numbers=${mailbox:-$state}/steps
  [ "$mailbox" ] || [ -d "$numbers" ] || mkdir -p "$numbers"
  { read -r step <"$state/last-step"; } 2>/dev/null
  : "${step:=0}"
  set -C
  until true >"$numbers/$step"; do
    [ -e "$numbers/$step" ] || { set +C && return 1; }
    step=$((step + 1))
  done 2>/dev/null
  set +C
  echo "$step" >"$state/last-step"
}

is_exported() {
  case $1 in SLURM_* | SLURMD_* | JOBTRACKER_* | NVIDIA_* | CUDA_VISIBLE_DEVICES | CUDA_DEVICE_ORDER | TMPDIR) return ;; esac
  case ,$exports, in *,"$1",*) ;; *) return 1 ;; esac
}

apply_exports() {
  case ,${exports:=ALL}, in *,[Aa][Ll][Ll],*) ;; *) keep_variables is_exported ;; esac
  item='' rest=$exports,
  while [ "$rest" ]; do
    item=$item${rest%%,*} rest=${rest#*,}
    # A comma within quotes does not end a value.
    case ${item#*=} in \"*\"* | \'*\'*) ;; \"* | \'*) [ -z "$rest" ] || { item=$item, && continue; } ;; esac
    case $item in ?*=*) put "$item" ;; esac
    item=
  done
}

add_step_variables() {
  names='' counts='' previous='' run=0
  for number in $nodes end; do
    tasks=
    [ "$number" = end ] || { tasks=$((tasks_$number)) && host_of "$number" && names=$names,$host; }
    if [ "$tasks" != "$previous" ]; then
      case $run in 0) ;; 1) counts=$counts,$previous ;; *) counts="$counts,$previous(x$run)" ;; esac
      previous=$tasks run=0
    fi
    run=$((run + 1))
  done
  # shellcheck disable=SC2086
  count $nodes
  put_job_identity
  put "SLURM_JOB_UID=$uid" "SLURM_JOB_GID=$gid" "SLURM_STEP_ID=$step" "SLURM_STEPID=$step" "SLURM_UMASK=$step_umask"
  put "SLURM_STEP_NODELIST=${names#,}" "SLURM_STEP_NUM_NODES=$count" "SLURM_STEP_NUM_TASKS=$ntasks"
  put "SLURM_STEP_TASKS_PER_NODE=${counts#,}" "SLURM_DISTRIBUTION=$distribution"
  [ -z "$wants_terminal" ] || { put_if_unset SLURM_NTASKS=1 && put_if_unset SLURM_NPROCS=1; }
  # A terminal stands in for salloc, so it keeps the job's counts.
  [ "$preserves$wants_terminal" ] ||
    put "SLURM_NTASKS=$ntasks" "SLURM_NPROCS=$ntasks" "SLURM_NNODES=$count" "SLURM_TASKS_PER_NODE=${counts#,}"
  [ -z "$address" ] || put "SLURM_LAUNCH_NODE_IPADDR=$address" "SLURM_SRUN_COMM_HOST=$address"
  [ -z "$cpus_per_task" ] || put "SLURM_CPUS_PER_TASK=$cpus_per_task"
  [ -z "$ntasks_per_node" ] || put "SLURM_NTASKS_PER_NODE=$ntasks_per_node"
  [ -z "$is_labelled" ] || put SLURM_LABELIO=1
  if [ "$step_name" ]; then put "SLURM_JOB_NAME=$step_name"; else put_if_unset "SLURM_JOB_NAME=${1##*/}"; fi
}

# Sets what `tasks.sh` reads of a node's part in the step.
select_node() {
  eval "ranks=\$ranks_$1 step_cpus=\$cpus_$1 step_gpus=\$gpus_$1"
  step_node=0
  for other in $nodes; do
    [ "$other" != "$1" ] || break
    step_node=$((step_node + 1))
  done
}

signal_step() {
  read_process self
  for number in $others; do
    posted=$((posted + 1))
    echo "$step $1" | post "$number" "$step.signal.$node.$pid.$posted"
  done 2>/dev/null
  ! has_word "$nodes" "$node" || signal_step_here "$step" "$1"
}

# SECONDS SIGNAL LINE...: unless the step has ended by then. What outlasts SIGTERM is killed after the job's grace.
end_step_after() {
  (
    trap - TERM
    exec >/dev/null 3<&- 4>&- 5>&- 7>&- 8<&-
    left=$1 name=$2
    shift 2
    while [ $((left -= 1)) -ge 0 ]; do sleep 1 2>/dev/null && [ -d "$own" ] || exit; done
    say "$@"
    signal_step "$name"
    left=$grace
    while [ $((left -= 1)) -ge 0 ]; do sleep 1 2>/dev/null && [ -d "$own" ] || exit; done
    signal_step KILL
  ) &
  record $! "$own/timer.$!"
}

# The shell cannot tell a signal from an exit code of 128 and its number.
describe_end() {
  case $1 in
    129) ending=Hangup ;;
    130) ending=Interrupt ;;
    134) ending=Aborted ;;
    135) ending="Bus error" ;;
    136) ending="Floating point exception" ;;
    137) ending=Killed ;;
    138) ending="User defined signal 1" ;;
    139) ending="Segmentation fault" ;;
    140) ending="User defined signal 2" ;;
    141) ending="Broken pipe" ;;
    143) ending=Terminated ;;
    *) ending="Exited with exit code $1" ;;
  esac
}

collect_ends() {
  highest=0 ended=0
  [ "${time_limit:-0}" = 0 ] ||
    end_step_after "$time_limit" TERM "srun: error: *** STEP $job_id.$step CANCELLED DUE TO TIME LIMIT ***"
  while read -r rank host code; do
    if [ "$code" = cut ]; then
      say "srun: error: $host: an output file of this step is incomplete. Is its disk full?"
      [ $highest != 0 ] || highest=1
      continue
    fi
    case $code in reader*)
      say "srun: warning: $host: ${code#reader } was stopped, as it still read a pipe $drain s after the tasks had ended." \
        "srun: warning: What it writes may be incomplete. Have the task wait for it."
      continue ;;
    esac
    ended=$((ended + 1))
    [ "$code" -le $highest ] || highest=$code
    if [ "$code" != 0 ]; then
      describe_end "$code"
      say "srun: error: $host: task $rank: $ending"
    fi
    # During a stop, every task has had its SIGTERM, and has the grace to act on it.
    [ $ended -lt "$ntasks" ] && [ ! -e "$state/stopping" ] || continue
    if [ "$code" != 0 ] && [ "${kills_on_bad_exit:-0}" != 0 ]; then
      kills_on_bad_exit=0
      end_step_after 0 TERM "srun: Terminating StepId=$job_id.$step"
    elif [ $ended = 1 ] && [ "${wait_limit:-0}" != 0 ]; then
      end_step_after "$wait_limit" KILL "srun: First task exited ${wait_limit}s ago" \
        "srun: Terminating StepId=$job_id.$step"
    fi
  done
  if [ $ended -lt "$ntasks" ]; then
    say "srun: error: $((ntasks - ended)) of the $ntasks tasks of StepId=$job_id.$step were not seen to end."
    [ $highest != 0 ] || highest=1
  fi
  return $highest
}

run_step() {
  # shellcheck disable=SC2086
  trap '' $JOB_SIGNALS
  open_pipe "$own/events"
  exec 6<&8 7>&9 8<&- 9>&-
  open_streams
  if [ "$others" ] && ! start_on_other_nodes "$@"; then
    signal_step KILL
    fail "Unable to create step for job $job_id: cannot write to $mailbox. Is the volume full?"
  fi
  if has_word "$nodes" "$node"; then
    select_node "$node"
    run_tasks "$@" &
  fi
  exec <&6 3<&- 4>&- 5>&- 6<&- 7>&-
  collect_ends
  echo $? >"$own/code"
}

forward_signals() {
  # shellcheck disable=SC2086
  trap '' $JOB_SIGNALS
  interrupts=0
  while read -r name; do
    case $name in
      ended) return ;;
      TERM) ! is_job_stopping || continue ;;
      INT) [ $((interrupts += 1)) -gt 1 ] || { signal_step INT; continue; } ;;
      USR1 | USR2 | ALRM) signal_step "$name"; continue ;;
    esac
    say "srun: forcing job termination"
    signal_step KILL
  done
  signal_step KILL
  while is_recorded "$own/collector"; do sleep 0.1; done
  clean_up
}

clean_up() {
  for_each "$own" 'timer.*' kill_recorded
  kill_recorded "$own/copier"
  rm -rf "$own" ${others:+"$streams"} 2>/dev/null
}

# srun becomes the one task, which so has its terminal.
run_on_terminal() {
  [ "$nodes" = " $node" ] && [ "$ntasks" = 1 ] ||
    fail "--pty runs one task, on the node where srun is. Give -N1 -n1, or leave it out."
  here=$state/step.$step rank=0 local_id=0
  mkdir -p "$here"
  rm -rf "$own"
  select_node "$node"
  host_of "$node"
  become_task '' "$@"
}

load_node
workdir=$PWD step_umask=$(umask) append='' input='' output='' error=
read_variables
read_options "$@"
shift "$used"
[ $# -gt 0 ] || { say "srun: fatal: No command given to execute." && exit 1; }
for word; do
  [ "$word" != : ] || refuse "Heterogeneous steps are not supported. Run an srun for each part, in the background."
done
[ "${mpi:-none}" = none ] ||
  refuse "--mpi=$mpi is not supported. Start an MPI program with mpirun, which gets the job's hostfile."
if [ "$wants_terminal" ]; then
  [ -z "$input$output$error" ] || fail "--error/--input/--output are incompatible with --pty"
  ntasks=1 min_nodes=1 max_nodes=1 ntasks_per_node='' overlaps=1
  [ "${time_limit:-0}" = 0 ] || note time "only the job's own limit ends a step with --pty"
  [ -z "$is_labelled" ] || note label "a step with --pty writes straight to the terminal"
fi
print_notes
# A task's own step holds the CPUs, so one that it starts would wait for ever.
! get SLURM_STEP_ID && [ "$node" = 0 ] || overlaps=1
check_layout

own=$state/srun.$$
rm -rf "$own"
mkdir "$own" && record $$ "$own/pid" || fail "Unable to create step for job $job_id: cannot write to $state."
await_room
take_step_number || fail "Unable to create step for job $job_id: Job/step already completing or completed" \
  "If the job goes on, its folder ${mailbox:-$state} has been removed or is full. Its nodes talk through that."
apply_exports
add_step_variables "$1"
[ -z "$shares_gpus" ] || gpus_per_task=
[ -z "$wants_terminal" ] || run_on_terminal "$@"

last_rank=$((ntasks - 1))
label_width=${is_labelled:+${#last_rank}} streams=$mailbox/step.$step others=
for number in $nodes; do [ "$number" = "$node" ] || others="$others $number"; done
{ command exec 3<&0; } 2>/dev/null || exec 3</dev/null
open_pipe "$own/signals"
(
  exec <&8 >/dev/null 3<&- 8<&- 9>&-
  forward_signals
) &
for name in HUP INT QUIT TERM USR1 USR2 ALRM; do
  # shellcheck disable=SC2064
  trap "echo $name >&9; was_signalled=1" $name
done
(
  exec 8<&- 9>&-
  record self "$own/collector"
  run_step "$@"
) &
collector=$! was_signalled=1
# A signal ends `wait` early. The collector leaves its exit code in a file, since `wait` may not tell it twice.
# bash can lose the child that ends just then, and would wait for it for ever.
while [ "$was_signalled" ] && read_process $collector; do
  was_signalled=
  wait $collector
done 2>/dev/null
{ read -r code <"$own/code"; } 2>/dev/null || code=1
echo ended >&9
clean_up
exit "$code"
