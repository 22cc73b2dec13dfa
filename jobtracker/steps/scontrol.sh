# scontrol within a job. Host lists are dealt with here. The rest goes to the tracker, if the job is on its machine.

lower() { printf '%s' "$1" | tr '[:upper:]' '[:lower:]'; }

# WORD FULL LEAST: whether it is an abbreviation that is long enough.
abbreviates() { [ "${#1}" -ge "$3" ] && case $2 in "$1"*) ;; *) false ;; esac; }

# Sets $names from a list, or a file of lists.
read_hosts() {
  case $1 in /*) can_read "$1" || fail "Cannot read $1: $reason." && set -- "$(cat "$1")" ;; esac
  names=$(expand_hosts "$1") && return
  say "Invalid hostlist: $1"
  fail "Write it like gpu[01-04,07], with at most $MOST_HOSTS names."
}

show_hostnames() {
  [ $# -gt 0 ] || { get SLURM_JOB_NODELIST || get SLURM_NODELIST || value=$hosts; set -- "$value"; }
  read_hosts "$1"
  [ -z "$names" ] || printf '%s\n' "$names"
}

show_hostlist() {
  [ "$2" ] || { say "invalid encode argument" && fail "Give a list of names, such as a1,a2."; }
  read_hosts "$2"
  if [ "$1" = sorted ]; then
    names=$(for name in $names; do
      digits=${name##*[!0-9]}
      echo "${name%"$digits"}/ ${digits:-0} $name"
    done | sort -k1,1 -k2,2n | while read -r _ _ name; do echo "$name"; done)
  fi
  # shellcheck disable=SC2086
  compress_hosts $names
}

check_own() {
  has_word "$own_ids" "$1" ||
    fail "A pod has no way to the tracker, so scontrol knows only its own job, $job_id, and not $1."
}

show_job() {
  check_own "${1:-$job_id}"
  if [ "$is_one_line" ]; then
    replace "$job_description" "$newline   " ' '
    printf '%s\n' "$_jt_replaced"
  else
    printf '%s\n\n' "$job_description"
  fi
}

# The tracker acts on a note in the first pod's log, which that node's keeper holds.
requeue() {
  [ $# -gt 0 ] || { say "too few arguments for keyword:requeue" && fail "Name the job: scontrol requeue $job_id"; }
  for id; do check_own "$id"; done
  [ "$may_requeue" ] || { say "Requested operation is presently disabled for job $1" && exit 1; }
  load_node
  if [ "$node" = 0 ]; then
    ask_keeper requeue && return
  elif post 0 "requeue.$node.$$" </dev/null 2>/dev/null; then
    tries=0
    while refresh "$mailbox" && [ -d "$mailbox" ] && [ $((tries += 1)) -le 600 ]; do
      [ ! -e "$mailbox/requeued" ] || return 0
      sleep 0.1
    done
  fi
  fail "Job $job_id was not requeued: its script has ended, or its first node does not answer."
}

# Returns if it is not for this script to answer.
answer() {
  is_one_line=
  for word; do
    shift
    case $word in
      -o | --oneliner) is_one_line=1 ;;
      -d | -dd | --details | -Q | --quiet | -a | --all) ;;
      *) set -- "$@" "$word" ;;
    esac
  done
  verb=$(lower "$1") noun=$(lower "${2%%=*}")
  case $2 in *=*) set -- "$1" "$noun" "${2#*=}" ;; esac
  if abbreviates "$verb" show 3; then
    shift
    [ $# = 0 ] || shift
    if abbreviates "$noun" hostnames 5; then show_hostnames "$@"
    elif abbreviates "$noun" hostlist 5; then show_hostlist '' "$1"
    elif abbreviates "$noun" hostlistsorted 9; then show_hostlist sorted "$1"
    elif [ "$tracker" ]; then return
    elif abbreviates "$noun" jobs 1 || abbreviates "$noun" jobid 1; then show_job "$1"
    elif abbreviates "$noun" config 1; then printf '%s\n' "$config_description"
    else return
    fi
    exit
  elif [ -z "$tracker" ] && [ "$verb" = requeue ]; then
    shift
    [ "$noun" != job ] && [ "$noun" != jobid ] || shift
    requeue "$@"
    exit
  fi
}

answer "$@"
[ "$tracker" ] || fail "A pod has no way to the tracker, so here scontrol has only: show hostnames, show hostlist, \
show job, show config, and requeue for this job. Run the rest on the head node."
eval "set -- $tracker scontrol \"\$@\""
exec_with_environment '' '' "$@"
