# The command of a job's first node. It sets up the variables, the files and the keeper, and then becomes the script.

# The script wrote to a pipe, so it could not tell. The result file turns its success into a failure.
report_cut() {
  message="the job's $1 file is incomplete: ${reason##*: }"
  printf '\n%s\n' "$program: error: $message"
  get JOBTRACKER_RESULT && printf '{"status": "failed", "status_message": "%s"}\n' "$message" >"$value"
}

# Descriptor 9 then goes to the file and to the log. `tee` is nobody's child, or a script's `wait` would wait for it.
copy_to() {
  case $1 in /dev/stdout | /dev/stderr)
    exec 9>&1
    return ;;
  esac
  # A name with ~ or $ was meant for a shell to expand, and a folder called that would be a trap.
  wanted=${1%/*} existing=${1%/*}
  until [ -d "$existing/" ]; do existing=${existing%/*}; done
  case ${wanted#"$existing"} in '' | */\~* | *\$*) ;; *) mkdir -p "$wanted" 2>/dev/null ;; esac
  prepare_output "$1" || fail "Could not open $2 file $1: $reason. Name a file that the job can write."
  open_pipe "$state/$2"
  (
    # shellcheck disable=SC2086
    trap '' $JOB_SIGNALS
    {
      exec <&8 4>&1 8<&- 9>&-
      reason=$(tee -a "$1" 2>&1 >&4) || report_cut "$2"
    } &
  )
  exec 8<&-
}

open_streams() {
  expand_pattern "$output" "$PWD"
  output=$file
  copy_to "$output" stdout
  exec 4>&9
  expand_pattern "$error" "$PWD"
  if [ "$error" ] && [ "$file" != "$output" ] && ! [ "$file" -ef "$output" ]; then copy_to "$file" stderr; fi
  exec >&4 2>&9 4>&- 9>&- </dev/null
  [ "$input" ] || return 0
  expand_pattern "$input" "$PWD"
  can_read "$file" || fail "Could not open stdin file $file: $reason. Name a file that the job can read."
  exec <"$file"
}

await_workers() {
  seconds_up
  began=$now has_told='' worker=1
  while [ $worker -lt "$node_count" ]; do
    refresh "$mailbox"
    [ ! -d "$mailbox/to.$worker" ] || { worker=$((worker + 1)) && continue; }
    host_of $worker
    seconds_up
    [ $((now - began)) -lt "$worker_patience" ] ||
      fail "The node $host has not joined the job in $worker_patience s. Check that its pod runs and shares $PWD."
    if [ -z "$has_told" ] && [ $((now - began)) -ge 30 ]; then
      echo "$program: waiting for the node $host" >&3
      has_told=1
    fi
    sleep 0.1
  done
  # shellcheck disable=SC2086
  await_names $hosts
  host_of 0
}

node=0 step=batch rank=0 step_node=0
host_of 0
use_image_programs
umask "$job_umask"
enter_job_folder
add_job_variables
describe_node
record $$ "$state/script"
# In a session of its own, the keeper can tell a stop from a script's `kill 0`. It answers once it is ready.
exec 3>&1
answer=$(${setsid:+"$setsid"} "$shell" "$folder/keep" &)
[ "$answer" = ready ] || exit 1
[ -z "$output" ] || open_streams
[ -z "$mailbox" ] || await_workers
exec 3>&-

put "SLURM_TASK_PID=$$"
if [ "$uses_bash_env" ]; then
  ! get BASH_ENV || put "JOBTRACKER_BASH_ENV=$value"
  # shellcheck disable=SC2016
  put 'BASH_ENV=$JOBTRACKER_SLURM/before.sh'
fi
eval "set -- $script_command \"\$@\""
find_program "$1"
shift
record $$ "$state/shell"
exec_with_environment '' '' "$found" "$@"
