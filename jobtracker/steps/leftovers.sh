# Ends what a step's tasks have left running on this node. It would hold the step's output open, and share the next
# step's GPUs. Slurm kills it at once. Here it gets SIGTERM, and the job's grace.

# A stop of the job sends SIGTERM to the tasks too, and they must have their grace.
is_job_stopping() {
  [ -e "$state/stopping" ] || { sleep 0.3 && ask_keeper anything; }
  [ -e "$state/stopping" ]
}

# Succeeds for just one task: the last of this node's to end.
is_last_to_end() {
  true >"$here/over.$rank"
  for other in $rank_list; do [ -e "$here/over.$other" ] || return; done
  (set -C && true >"$here/over")
}

add_leftover() {
  read_process "${1##*/}" && has_word "$sessions" "$session" && ! has_word "$chosen" "$pid" && chosen="$chosen $pid"
}

# Sets $chosen, and fails if there are none. A shell is slow to read all of /proc, so it first asks if there is need.
find_leftovers() {
  roots='' sessions='' marked=
  add_marked "$here/runner"
  chosen=$marked
  for_each "$here" 'task.*' add_task
  for leader in $sessions; do
    ! kill -0 "-$leader" || { for_each /proc '[0-9]*' add_leftover; break; }
  done
  [ "$chosen" ]
}

# The reader of a pipe ends by itself, once it has passed on what was written. If it takes too long, srun is told.
terminate_leftover() {
  if [ -p "/proc/$pid/fd/0" ]; then
    [ $((now - began)) -gt "$drain" ] || { spared="$spared $pid" && return; }
    read -r name <"/proc/$pid/comm" && echo "- $host reader $name" >&7
  fi
  kill "$pid"
}

end_leftovers() {
  [ -z "$keeps_leftovers" ] && find_leftovers || return 0
  seconds_up
  began=$now untold=$chosen
  if is_job_stopping || ! is_first_term "$here"; then untold=; fi
  while find_leftovers; do
    seconds_up
    spared=
    for pid in $chosen; do
      if [ $((now - began)) -gt "$grace" ]; then
        kill -KILL "$pid"
      elif has_word "$untold" "$pid"; then
        terminate_leftover
      fi
    done
    untold=$spared
    # Some cannot be killed, such as another user's.
    [ $((now - began)) -le $((grace + 2)) ] || return 0
    sleep 0.1
  done
}
