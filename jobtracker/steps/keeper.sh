# The *keeper* is the one process on each node that lasts as long as the job. It holds the log, notices a stop, and runs
# what other nodes ask for. On the first node it also makes and removes the mailbox. A worker is nothing but a keeper.

on_stop() {
  [ "$node" = 0 ] || true 2>/dev/null >"$mailbox/worker-stopped"
  true >"$state/stopping"
  echo 1<>"$state/wake"
}

note_requeue() { printf '%s' "$requeue_note"; }

take_request() {
  case $1 in */asks.requeue.*) note_requeue ;; esac
  rm -f "$1"
}

# A step's part on this node, with its streams carried by the mailbox.
run_for_another_node() {
  # shellcheck disable=SC2086
  trap '' $JOB_SIGNALS
  eval "$1"
  environment=$(cat "$state/base")
  keep_variables is_not_among "$removed$newline"
  environment=$environment$changed
  here=$state/step.$step streams=$mailbox/step.$step
  mkdir -p "$here"
  exec 3</dev/null
  if [ "$has_input" ]; then
    open_pipe "$here/input"
    (
      exec >&9 2>/dev/null 8<&- 9>&-
      receive "$streams/to.$node" 1 &
    )
    exec 3<&8
  fi
  for descriptor in 4 ${is_split:+5} 7; do
    open_pipe "$here/sent.$descriptor"
    (
      exec <&8 3<&- 4>&- 5>&- 8<&- 9>&-
      [ "$descriptor" != 7 ] || exec >/dev/null
      send "$streams" "${descriptor}_$node"
    ) &
    eval "exec $descriptor>&9"
  done
  [ "$is_split" ] || exec 5>&4
  exec 8<&- 9>&-
  run_tasks "$@"
}

is_not_among() { case $1 in *"$newline$2$newline"*) return 1 ;; esac; }

terminate_step() { signal_step_here "${1##*.}" TERM; }

take_message() {
  message=$(cat "$1") && rm -f "$1" || return 0
  case ${1##*/} in
    *.run) run_for_another_node "$message" & ;;
    *.signal.*)
      # shellcheck disable=SC2086
      (signal_step_here $message) ;;
    stop) [ -e "$state/stopping" ] || (for_each "$state" 'step.*' terminate_step) ;;
    requeue.*) note_requeue && true >"$mailbox/requeued" ;;
  esac
}

serve() {
  for_each "$state" 'asks.*' take_request
  [ -z "$mailbox" ] || for_each "$mailbox/to.$node" '*' take_message
}

note_busy() { ! is_recorded "$1" || is_busy=1; }

# The script has ended, and has left steps running. The tracker stops the workers only after this node.
stop_workers() {
  worker=1
  while [ $worker -lt "$node_count" ]; do
    post $worker stop </dev/null 2>/dev/null
    worker=$((worker + 1))
  done
}

keep_first_node() {
  give_up='' ticks_since_end=0
  while :; do
    serve
    if ! is_recorded "$state/script"; then
      true >"$state/stopping"
      is_busy=
      [ -z "$mailbox" ] || for_each "$state" 'srun.*/pid' note_busy
      [ "$is_busy" ] || return 0
      # If the whole job is being stopped, they have had their SIGTERM by now.
      [ $((ticks_since_end += 1)) != 10 ] || stop_workers
    fi
    if [ -e "$state/stopping" ] && [ "$mailbox" ]; then
      # SIGKILL would leave the mailbox behind.
      seconds_up
      : "${give_up:=$((now + grace - 1))}"
      [ "$now" -lt "$give_up" ] || return 0
    fi
    # The end of a script brings SIGTERM, unless a session runs it on a terminal.
    if [ "$mailbox" ] || [ -e "$state/stopping" ] || [ -t 1 ]; then sleep 0.1; else read -r _ <&6; fi
  done
}

make_mailbox() {
  # An attempt that was killed has left its own.
  for_each "${mailbox%/*}" "${mailbox_name%-*}-*" remove
  # A stop must not leave it half made.
  (trap '' TERM && mkdir -m 700 "$mailbox" && { mkdir "$mailbox/steps" "$mailbox/to.0" || ! remove "$mailbox"; }) ||
    fail "Cannot make the folder $mailbox, through which the job's nodes talk. Submit from a writable folder."
}

# It is renamed first, so that nobody adds to it meanwhile.
remove() { mv "$1" "$1.gone" && rm -rf "$1.gone"; } 2>/dev/null

owner_of() {
  # shellcheck disable=SC2046
  set -- $(ls -ldn "$1")
  echo "$3"
}

# A message is run as the job's user, so the mailbox must be that user's. NFS may give its files another uid.
join_mailbox() {
  refresh "${mailbox%/*}"
  refresh "$mailbox"
  # With -p, mkdir would make the mailbox again if the first node has just removed it.
  [ -d "$mailbox/to.0" ] && { [ -d "$mailbox/.to.$node" ] || mkdir "$mailbox/.to.$node" 2>/dev/null; } || return
  [ "$(owner_of "$mailbox")" = "$(owner_of "$mailbox/.to.$node")" ] && [ ! -h "$mailbox" ] ||
    fail "$mailbox belongs to another user. Remove it, or submit from a folder that others cannot write to."
  mv "$mailbox/.to.$node" "$mailbox/to.$node"
}

keep_worker() {
  until [ -e "$state/stopping" ] || join_mailbox; do sleep 0.1; done
  while :; do
    serve
    if [ -e "$state/stopping" ]; then
      is_busy=
      for_each "$state" 'step.*/runner' note_busy
      [ "$is_busy" ] || exit 143
    fi
    sleep 0.1
  done
}

announce() {
  read_process $$
  keeper="$pid $started"
  save keeper >>"$state/node.sh"
}

if [ "$1" = worker ]; then
  trap 'exit 143' TERM
  use_image_programs
  umask "$job_umask"
  enter_job_folder
  identify_worker
  add_job_variables
  describe_node
  trap on_stop TERM
  announce
  exec </dev/null
  keep_worker
fi
trap on_stop TERM
trap : HUP USR1 USR2 ALRM PIPE XCPU
load_node
exec 6<>"$state/wake" </dev/null
announce
[ -z "$mailbox" ] || make_mailbox
echo ready
exec >&3 2>/dev/null 3>&-
keep_first_node
[ "$mailbox" ] || exit 0
trap '' TERM
# The wrapper then lets the job count as no success. A stop of the whole job is none anyway.
refresh "$mailbox"
[ ! -e "$mailbox/worker-stopped" ] || true >"$state/worker-stopped"
remove "$mailbox"
