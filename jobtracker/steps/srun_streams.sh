# Connects a step's input and output to files, and to its other nodes. `tasks.sh` tells what each descriptor is.

# Sets $file if srun itself is to open one for the stream, and $pattern to what is left for each node to do.
plan_stream() {
  file='' pattern=$1
  case $1 in
    '' | [Aa][Ll][Ll]) pattern= ;;
    [Nn][Oo][Nn][Ee]) file=/dev/null pattern= ;;
    *)
      ! is_number "$1" || return 0
      expand_pattern "$1" "$workdir"
      if [ "$is_per_task" ]; then file=; else pattern=; fi ;;
  esac
}

# DESCRIPTOR. As in Slurm, tasks go on when its reader has left, as in `srun hostname | head -n1`. The job's own pipes
# are read to the end.
outlast_reader() {
  [ -p "/proc/self/fd/$1" ] || return 0
  for job_pipe in "$state/stdout" "$state/stderr" "/proc/${keeper%% *}/fd/1"; do
    [ ! "/proc/self/fd/$1" -ef "$job_pipe" ] || return 0
  done
  open_pipe "$own/piped.$1"
  (
    exec <&8 >&"$1" 2>/dev/null 3<&- 4>&- 5>&- 6<&- 8<&- 9>&-
    cat || cat >/dev/null
  ) &
  eval "exec $1>&9 8<&- 9>&-"
}

open_streams() {
  exec 4>&1 5>&2
  outlast_reader 4
  if are_same 1 2; then exec 5>&4; else outlast_reader 5; fi
  plan_stream "$input"
  input=$pattern
  if [ "$file" ]; then
    can_read "$file" || fail "Could not open stdin file: $reason" "Check the path $file."
    exec 3<"$file"
  fi
  has_input=1
  if [ /proc/self/fd/3 -ef /dev/null ] || { [ "$input" ] && ! is_number "$input"; }; then has_input=; fi
  : "${error:=$output}"
  plan_stream "$output"
  output=$pattern output_file=$file
  if [ "$file" ]; then
    prepare_output "$file" || fail "Could not open stdout file: $reason" "Check the path $file."
    open_file "$file" "$own/output"
    exec 4>&9 9>&-
  fi
  plan_stream "$error"
  error=$pattern
  if [ "$file" ] && [ "$file" = "$output_file" ]; then
    exec 5>&4
  elif [ "$file" ]; then
    prepare_output "$file" || fail "Could not open stderr file: $reason" "Check the path $file."
    open_file "$file" "$own/error"
    exec 5>&9 9>&-
  fi
}

# Each node gets a copy of the input. Descriptor 3 is then this node's.
share_input() {
  set --
  for number in $nodes; do set -- "$@" "$own/input.$number"; done
  mkfifo "$@"
  fan_out "$own/copier" "$@"
  for number in $others; do
    (
      trap - TERM
      exec >/dev/null 2>&1 3<&- 4>&- 5>&- 7>&-
      send "$streams/to.$number" 1_0 <"$own/input.$number"
    ) &
  done
  if has_word "$nodes" "$node"; then exec 3<"$own/input.$node"; else exec 3</dev/null; fi
}

start_on_other_nodes() {
  is_split=1
  ! are_same 4 5 || is_split=
  compare_environment "$(cat "$state/base")"
  mkdir "$streams" || return
  for number in $others; do
    [ -z "$has_input" ] || mkdir "$streams/to.$number" || return
    select_node "$number"
    {
      save step step_node ranks step_cpus step_gpus gpus_per_task step_umask workdir changed removed \
        input output error append label_width has_input is_split
      printf 'set -- '
      quote "$@"
    } | post "$number" "$step.run" || return
  done
  [ -z "$has_input" ] || share_input
  # shellcheck disable=SC2086
  count $others
  (
    exec >/dev/null 2>&1 3<&-
    receive "$streams" $((count * (2 + ${is_split:-0}))) || signal_step KILL
  ) &
}
