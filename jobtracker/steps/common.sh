# What the start, the keeper, srun and scontrol share. `job.sh`, which `runtime.py` writes, has the job's settings.

# The plumbing ignores these, so that it can pass on a job's last words. It ends when its input does.
JOB_SIGNALS='HUP INT QUIT TERM USR1 USR2 ALRM PIPE XCPU'
newline=$_jt_newline

say() { printf '%s\n' "$@" >&2; }

# Each argument is a line.
fail() {
  for line; do say "$program: error: $line"; done
  exit 1
}

is_number() { case $1 in '' | *[!0-9]* | ??????????*) return 1 ;; esac; }

has_word() { case " $1 " in *" $2 "*) ;; *) return 1 ;; esac; }

seconds_up() { read -r now _ </proc/uptime && now=${now%.*}; }

# Prints its arguments as the shell would read them back.
quote() {
  for word; do
    replace "$word" "'" "'\\''"
    printf "'%s' " "$_jt_replaced"
  done
}

# Prints an assignment for each of the named variables.
save() {
  for saved; do
    eval "value=\$$saved"
    printf '%s=' "$saved"
    quote "$value"
    echo
  done
}

# FOLDER PATTERN COMMAND: runs the command with each path that matches, in order.
for_each() {
  set +f
  # shellcheck disable=SC2086
  for listed in "$1"/$2; do
    set -f
    [ ! -e "$listed" ] || "$3" "$listed"
  done
  set -f
}

# Sets $host.
host_of() {
  # shellcheck disable=SC2086
  set -- "$(($1 + 1))" $hosts
  eval "host=\${$(($1 + 1))}"
}

# What this node's keeper has found out: $node, $mailbox, $keeper, and which programs there are.
load_node() {
  [ -r "$state/node.sh" ] || fail "Job $job_id is not running here. This command works only within that job."
  # shellcheck source=/dev/null
  . "$state/node.sh"
}

# Opens a new named pipe, for reading on descriptor 8 and for writing on 9. Neither end waits for the other.
# Close an end with `exec`: around a function or a loop, a shell keeps a copy of what a redirection closes.
open_pipe() {
  mkfifo -m 600 "$1" || exit 1
  # shellcheck disable=SC2094
  exec 8<>"$1" 9>"$1" 8<"$1"
}

# Makes the file, and empties it unless $append is set. On failure, $reason says why.
prepare_output() {
  reason=$(if [ "$append" ]; then true >>"$1"; else true >"$1"; fi 2>&1) && return
  reason=$( (true >>"$1") 2>&1)
  reason=${reason##*: }
  # The words of dash and of busybox.
  case $reason in "Directory nonexistent" | "nonexistent directory") reason="No such file or directory" ;; esac
  return 1
}

can_read() {
  reason="No such file or directory"
  [ -e "$1" ] || return
  reason="Is a directory"
  [ ! -d "$1" ] || return
  reason="Permission denied"
  [ -r "$1" ]
}

# PATTERN FOLDER: sets $file by Slurm's rules for file names, from $step, $rank, $step_node and $host.
# $is_per_task tells whether it differs among a step's tasks or nodes.
expand_pattern() {
  file='' is_per_task='' rest=$1
  case $1 in *\\*)
    replace "$1" "\\" ''
    file=$_jt_replaced rest= ;;
  esac
  while :; do
    case $rest in *%*) ;; *) break ;; esac
    file=$file${rest%%\%*} rest=${rest#*%}
    digits=${rest%%[!0-9]*}
    rest=${rest#"$digits"}
    letter=${rest%"${rest#?}"}
    rest=${rest#?}
    width=${digits#"${digits%%[!0]*}"} number='' suffix=
    case $width in ??*) width=10 ;; esac
    case $letter in
      %) suffix=% ;;
      A) number=$array_id ;;
      a) number=$array_task ;;
      j) number=$job_id ;;
      J) number=$job_id && { [ "$step" = batch ] || suffix=.$step; } ;;
      s) if [ "$step" = batch ]; then suffix=$step; else number=$step; fi ;;
      t) number=$rank is_per_task=1 ;;
      n) number=$step_node is_per_task=1 ;;
      N) suffix=${host%%.*} is_per_task=1 ;;
      u) suffix=$user ;;
      x) suffix=$job_name ;;
      *) suffix=%$digits$letter ;;
    esac
    while [ "$number" ] && [ "${#number}" -lt "${width:-0}" ]; do number=0$number; done
    file=$file$number$suffix
  done
  file=$file$rest
  case $file in /*) ;; *) file=${2%/}/$file ;; esac
}

# Sets $found to what to run for a program's name: the job's PATH is searched, and then the working folder.
# Without one, it says what Slurm says, and exits with the error's number as Slurm does.
find_program() {
  found=$1 reason="2 No such file or directory"
  case $1 in
    */*) places=. ;;
    *) if get PATH; then places=$value:. has_path=1; else places=$PATH:. has_path=; fi ;;
  esac
  IFS=:
  for place in $places; do
    case $1 in */*) path=$1 ;; *) path=${place:-.}/$1 ;; esac
    if [ -f "$path" ] && [ -x "$path" ]; then
      unset IFS
      [ "$place" != . ] && [ "$has_path" ] || found=$path
      return
    fi
    [ -z "$1" ] || [ ! -e "$path" ] || reason="13 Permission denied"
  done
  say "slurmstepd-$host: error: execve(): $1: ${reason#* }"
  exit "${reason%% *}"
}

# Has this node's keeper deal with a request, and waits until it has. Fails if there is no keeper any more.
ask_keeper() {
  request=$state/asks.$1.$$
  true >"$request"
  echo 1<>"$state/wake"
  while [ -e "$request" ]; do
    # shellcheck disable=SC2086
    is_running $keeper || { [ ! -e "$request" ]; return; }
    sleep 0.02
  done
}
