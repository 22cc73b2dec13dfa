# Finds a job's processes. A *record* is a pid and its start time, so a pid that was given out again never matches.
#
# The state folder has them: `shell` for the script, `step.N/task.RANK` for a task, and `srun.PID/pid` for an srun.

# Sets $pid, $parent, $process_group, $session and $started. Fails for a process that has ended.
read_process() {
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return
  pid=${stat%% *}
  # shellcheck disable=SC2086
  set -- ${stat##*) }
  parent=$2 process_group=$3 session=$4 started=${20}
  [ "$1" != Z ] && [ "$started" ]
}

# PID FILE. The pid may be `self`.
record() { read_process "$1" && echo "$pid $started" >"$2"; }

is_running() { [ "$2" ] && read_process "$1" && [ "$started" = "$2" ]; }

# Whether the process in this file is running. It leaves its pid in $recorded.
is_recorded() {
  recorded=
  { read -r recorded since <"$1"; } 2>/dev/null && is_running "$recorded" "$since"
}

kill_recorded() { ! is_recorded "$1" || kill -KILL "$recorded" 2>/dev/null; }

add_root() { ! is_recorded "$1" || roots="$roots $recorded"; }

# A task leads a session, in which its orphans are still found once it has ended.
add_task() {
  if is_recorded "$1"; then
    roots="$roots $recorded" sessions="$sessions $recorded"
  elif [ "$recorded" ] && ! read_process "$recorded"; then
    sessions="$sessions $recorded"
  fi
}

# RECORD: sets $mark, a variable for the tasks that this process runs. It tells their processes in any session.
mark_of() { is_recorded "$1" && mark=JOBTRACKER_SLURM_STEP=$recorded-$since-; }

# Prints the `environ` files that have $mark. An image with only coreutils has no grep, and takes longer.
list_marked() (
  set +f
  # With -F, busybox's grep would stop at the first NUL.
  grep -l "$mark" /proc/[0-9]*/environ || [ $? != 127 ] || for path in /proc/[0-9]*/environ; do
    case $(tr -d '\000' <"$path") in *"$mark"*) echo "$path" ;; esac
  done
) 2>/dev/null

add_marked() {
  mark_of "$1" || return 0
  for path in $(list_marked); do
    path=${path%/*}
    marked="$marked ${path##*/}"
  done
}

add_srun() { ! is_recorded "$1" || sruns="$sruns $recorded"; }

add_process() {
  read_process "${1##*/}" || return 0
  eval "parent_$pid=$parent group_$pid=$process_group"
  processes="$processes $pid:$session"
}

# Signals each task's process group, which also reaches what was started since the listing. It leaves the others in
# $chosen. A group with an srun's plumbing is passed over, and a task that has only just started has none yet.
signal_groups() {
  with_srun='' signalled='' others=
  for pid in $sruns; do eval "with_srun=\"\$with_srun \$group_$pid\""; done
  for leader in $sessions; do
    ! has_word "$with_srun" "$leader" || continue
    kill "-$1" "-$leader" || { has_word "$roots" "$leader" && kill "-$1" "$leader"; } && signalled="$signalled $leader"
  done 2>/dev/null
  for pid in $chosen; do
    eval "process_group=\${group_$pid:-$pid}"
    has_word "$signalled" "$pid" || has_word "$signalled" "$process_group" || others="$others $pid"
  done
  chosen=$others
}

# Signals $roots and what they started, but for the plumbing under an srun. With $2, such an srun gets the signal too.
signal_trees() (
  [ "$roots$sessions$marked" ] || exit 0
  sruns='' processes='' chosen=$roots
  for_each "$state" 'srun.*/pid' add_srun
  for_each /proc '[0-9]*' add_process
  for process in $processes; do
    pid=${process%:*}
    ! has_word "$roots" "$pid" || continue
    ancestor=$pid
    [ -z "$2" ] || eval "ancestor=\$parent_$pid"
    while [ "$ancestor" ] && ! has_word "$sruns $roots" "$ancestor"; do
      eval "ancestor=\$parent_$ancestor"
    done
    if [ "$ancestor" ]; then
      has_word "$sruns" "$ancestor" || chosen="$chosen $pid"
    elif has_word "$sessions" "${process#*:}" || has_word "$marked" "$pid"; then
      chosen="$chosen $pid"
    fi
  done
  [ -z "$2" ] || signal_groups "$1"
  # shellcheck disable=SC2086
  [ -z "$chosen" ] || kill -s "$1" $chosen 2>/dev/null
  exit 0
)

# STEP SIGNAL: for the step's tasks on this node. STEP may be `*`.
signal_tasks() {
  roots='' sessions='' marked=
  for_each "$state" "step.$1/task.*" add_task
  for_each "$state" "step.$1/runner" add_marked
  signal_trees "$2" sruns-too
}

# FOLDER: succeeds once for a step. A second SIGTERM could cut into the checkpoint that the first has started.
is_first_term() { (set -C && true >"$1/terminated") 2>/dev/null || [ ! -e "$1/terminated" ]; }

# As `signal_tasks`, but a task that has yet to start is not started if the signal is one that ends it.
signal_step_here() {
  case $2 in KILL | TERM) { mkdir -p "$state/step.$1" && echo "$2" >"$state/step.$1/ended"; } 2>/dev/null ;; esac
  [ "$2" != TERM ] || is_first_term "$state/step.$1" || return 0
  signal_tasks "$1" "$2"
}
