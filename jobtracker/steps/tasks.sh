# Runs a step's tasks on one node. Its descriptors are the tasks' input (3), output (4) and errors (5), and srun's
# *events* (7), which get a line as each task ends. srun returns once the last holder of that descriptor has closed it.

# FILE PIPE: descriptor 9 then goes to the file. A job from sbatch has it in its log too.
open_file() {
  log=/proc/${keeper%% *}/fd/1
  case $1 in /dev/*) log= ;; esac
  if [ "$has_output_file" ] && [ -p "$log" ] && [ -w "$log" ]; then
    open_pipe "$2"
    {
      exec <&8 >>"$log" 2>&1 3<&- 4>&- 5>&- 8<&- 9>&-
      tee -a "$1" || echo "- $host cut" >&7
    } &
    exec 8<&-
  else
    exec 9>>"$1"
  fi
}

# RECORD PIPE...: copies descriptor 3 to each. The input may never end, so it is killed when they are done with.
fan_out() (
  copier=$1
  shift
  exec >/dev/null 2>&1 4>&- 5>&- 7>&-
  tee "$@" <&3 3<&- &
  record $! "$copier"
)

# DESCRIPTOR: puts the task's rank before each line that is written to it from now on.
add_labels() {
  open_pipe "$here/labels.$1.$rank"
  (
    exec <&8 >&"$1" 3<&- 4>&- 5>&- 8<&- 9>&-
    while IFS= read -r line || [ "$line" ]; do
      printf "%${label_width}d: %s\\n" "$rank" "$line" || break
    done
  ) &
  eval "exec $1>&9 8<&- 9>&-"
}

are_same() { [ "/proc/self/fd/$1" -ef "/proc/self/fd/$2" ]; }

# PATTERN DESCRIPTOR. The pattern is empty where srun has dealt with the stream, and a number for one task's only.
redirect_task() {
  if is_number "$1"; then
    [ "$1" -eq "$rank" ] || eval "exec $2>/dev/null"
  elif [ "$1" ]; then
    expand_pattern "$1" "$workdir"
    open_file "$file" "$here/file.$2.$rank"
    eval "exec $2>&9 9>&-"
  fi
}

# Sets $devices from places among the job's GPUs. They differ for a local job, which has some of the machine's.
name_gpus() {
  devices='' gpu=0
  [ "$gpu_names" ] || { devices=$1 && return; }
  for device in $gpu_names; do
    case ,$1, in *,$gpu,*) devices=${devices:+$devices,}$device ;; esac
    gpu=$((gpu + 1))
  done
}

add_task_variables() {
  put "SLURM_PROCID=$rank" "SLURM_LOCALID=$local_id" "SLURM_NODEID=$step_node" "SLURM_GTIDS=$ranks"
  put "SLURMD_NODENAME=$host" "SLURM_TOPOLOGY_ADDR=$host" "SLURM_CPUS_ON_NODE=$step_cpus" "SLURM_TASK_PID=$pid"
  [ "$gpus_on_node" -gt 0 ] || return 0
  name_gpus "$step_gpus"
  IFS=,
  # shellcheck disable=SC2086
  set -- $devices
  unset IFS
  put "SLURM_STEP_GPUS=$devices" "SLURM_GPUS_ON_NODE=$#"
  if [ "$gpus_per_task" ]; then
    shift $((local_id * gpus_per_task % $#))
    visible=$1 left=$gpus_per_task
    while [ $((left -= 1)) -gt 0 ] && [ $# -gt 1 ]; do shift && visible=$visible,$1; done
    put "CUDA_VISIBLE_DEVICES=$visible"
  elif [ $# -lt "$gpus_on_node" ]; then
    put "CUDA_VISIBLE_DEVICES=$devices"
  fi
}

# $1 is what gives it a session of its own, if anything.
become_task() {
  through=$1
  shift
  # shellcheck disable=SC2086
  trap - $JOB_SIGNALS
  record self "$here/task.$rank"
  if { read -r name <"$here/ended"; } 2>/dev/null; then kill -s "${name:-KILL}" "$pid"; fi
  add_task_variables
  umask "$step_umask"
  if ! cd "$workdir" 2>/dev/null; then
    say "slurmstepd-$host: error: couldn't chdir to \`$workdir': No such file or directory: going to /tmp instead"
    cd /tmp || exit
  fi
  find_program "$1"
  shift
  exec_with_environment "$through" "$reset_signals" "$found" "$@"
}

report() {
  # If a stop of this node has ended the task, its keeper must tell the first node before the script can go on.
  [ "$node" = 0 ] || ask_keeper "ended.$step.$rank"
  echo "$rank $host $1" >&7
}

run_task() {
  if [ -p "$here/input.$rank" ]; then
    exec 3<"$here/input.$rank"
  elif is_number "$input"; then
    [ "$input" -eq "$rank" ] || exec 3</dev/null
  elif [ "$input" ]; then
    expand_pattern "$input" "$workdir"
    exec 3<"$file"
  fi
  redirect_task "$output" 4
  if [ "$error" = "$output" ] && [ "$output" ] && ! is_number "$output"; then
    exec 5>&4
  else
    redirect_task "$error" 5
  fi
  if [ "$label_width" ] && are_same 4 5; then
    add_labels 4
    exec 5>&4
  elif [ "$label_width" ]; then
    add_labels 4
    add_labels 5
  fi
  (
    exec <&3 >&4 2>&5 3<&- 4>&- 5>&- 6>&- 7>&-
    become_task "$setsid" "$@"
  ) &
  exec 3<&- 4>&- 5>&-
  wait $!
  report $?
  ! is_last_to_end || end_leftovers
  wait
}

# All files are emptied before any task writes, as several may share one.
prepare_task_files() {
  for rank in $rank_list; do
    for stream in "stdout $output" "stderr $error" "stdin $input"; do
      [ "${stream#* }" ] && ! is_number "${stream#* }" || continue
      expand_pattern "${stream#* }" "$workdir"
      case $stream in stdin*) can_read "$file" ;; *) prepare_output "$file" ;; esac && continue
      echo "slurmstepd-$host: error: Could not open ${stream%% *} file $file: $reason" >&5
      return 1
    done
  done
}

run_tasks() {
  exec </dev/null >/dev/null 2>&1
  here=$state/step.$step
  mkdir -p "$here"
  record self "$here/runner"
  keeps_leftovers=
  ! get JOBTRACKER_SLURM_STEP || [ "$value" != ssh ] || keeps_leftovers=1
  ! mark_of "$here/runner" || put "$mark"
  host_of "$node"
  umask "$step_umask"
  replace "$ranks" , ' '
  rank_list=$_jt_replaced
  if prepare_task_files; then
    if [ "$has_input" ] && [ -z "$input" ] && [ "$ranks" != "$rank_list" ]; then
      (
        set --
        for rank in $rank_list; do set -- "$@" "$here/input.$rank"; done
        mkfifo "$@" && fan_out "$here/copier" "$@"
      )
    fi
    local_id=0
    for rank in $rank_list; do
      run_task "$@" &
      local_id=$((local_id + 1))
    done
  else
    for rank in $rank_list; do report 1; done
  fi
  exec 3<&- 4>&- 5>&- 7>&-
  wait
  kill_recorded "$here/copier"
  rm -rf "$here"
}
