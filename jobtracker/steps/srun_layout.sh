# Chooses a step's nodes, and its tasks, CPUs and GPUs on each. As in Slurm, a step waits for those that others hold.
#
# Nodes are known by their place in $hosts. What concerns one is in a variable with that number, such as $tasks_0.

MOST_TASKS_PER_NODE=512

warn() { [ "$is_quiet" ] || say "srun: $1"; }

cannot() { fail "Unable to create step for job $job_id: $1" "$2"; }

# Sets $numbers to the nodes that a list, or a file of lists, names, and $strangers to how many others it names.
find_nodes() {
  case $1 in */*) can_read "$1" || fail "Cannot read the list of nodes $1: $reason." && set -- "$(cat "$1")" ;; esac
  names=$(expand_hosts "$1") || fail "\"$1\" is not a list of nodes. Write it like gpu[01-04,07]."
  numbers='' strangers=0
  for name in $names; do
    number=0
    for host in $hosts; do
      [ "$host" != "$name" ] || break
      number=$((number + 1))
    done
    if [ $number = "$node_count" ]; then
      strangers=$((strangers + 1))
    else
      has_word "$numbers" $number || numbers="$numbers $number"
    fi
  done
}

count() { count=$#; }

# Sets $candidates: the nodes that the step may use, with the $required ones first.
# shellcheck disable=SC2086
find_candidates() {
  [ -z "$relative" ] || [ -z "$nodelist$exclude" ] ||
    fail "-r,--relative not allowed with -w,--nodelist or -x,--exclude."
  find_nodes "$nodelist"
  [ $strangers = 0 ] || cannot "Requested node configuration is not available" "The job's nodes are: $hosts."
  required=$numbers candidates=$numbers
  find_nodes "$exclude"
  for number in $required; do ! has_word "$numbers" $number || fail "Are required nodes explicitly excluded?"; done
  number=${relative:-0}
  while [ $number -lt "$node_count" ]; do
    has_word "$numbers $required" $number || candidates="$candidates $number"
    number=$((number + 1))
  done
  [ "$candidates$relative" ] || fail "Hostlist is empty!  Can't run job."
}

# Settles $ntasks, $min_nodes and $max_nodes.
# shellcheck disable=SC2086
settle_counts() {
  count $required
  required_count=$count
  count $candidates
  if [ "$ntasks" ] && [ "$min_nodes" ] && [ "$ntasks" -lt "$min_nodes" ]; then
    warn "Warning: can't run $ntasks processes on $min_nodes nodes, setting nnodes to $ntasks"
    min_nodes=$ntasks
  fi
  if [ "$ntasks" ] && [ "$min_nodes" ] && [ "$ntasks_per_node" ] &&
    [ $((ntasks / min_nodes)) != "$ntasks_per_node" ]; then
    [ "$ntasks" -le "$ntasks_per_node" ] || warn "Warning: can't honor --ntasks-per-node set to $ntasks_per_node which \
doesn't match the requested tasks $ntasks with the number of requested nodes $min_nodes. Ignoring --ntasks-per-node."
    ntasks_per_node=
  fi
  if [ "$relative" ] && [ "${min_nodes:-1}" -gt $count ]; then
    fail "--relative and SLURM_JOB_NUM_NODES option incompatible with count of allocated nodes \
($relative+${min_nodes:-1}>$node_count)"
  fi
  [ "${min_nodes:-1}" -le $count ] || fail "Only allocated $count nodes asked for $min_nodes"
  [ "$max_nodes" ] || [ $required_count = 0 ] || max_nodes=$required_count
  [ "${max_nodes:=$count}" -le $count ] || max_nodes=$count
  [ "$max_nodes" -ge $required_count ] || fail "Required nodelist includes more nodes than permitted by max-node count \
($required_count > $max_nodes)."
  if [ -z "$ntasks" ]; then
    ntasks=$((max_nodes * ${ntasks_per_node:-1})) min_nodes=$max_nodes
    [ -z "$ntasks_per_gpu" ] || [ "$gpus_on_node" = 0 ] ||
      ntasks=$((ntasks_per_gpu * ${gpus:-$((max_nodes * ${gpus_per_node:-$gpus_on_node}))}))
  fi
  [ "$max_nodes" -le "$ntasks" ] || max_nodes=$ntasks
  [ "${min_nodes:=1}" -ge $required_count ] || min_nodes=$required_count
  [ "$min_nodes" -le "$max_nodes" ] || min_nodes=$max_nodes
  [ "$ntasks" -le $((max_nodes * MOST_TASKS_PER_NODE)) ] ||
    cannot "Task count specification invalid" "A step has at most $MOST_TASKS_PER_NODE tasks on each node."
}

# Sets $wanted_gpus, for each node. The job's own options, which come as variables, never ask for too many.
settle_gpus() {
  [ "$gpus_per_task" != 0 ] || gpus_per_task='' gpus_per_node=0
  wanted_gpus=$gpus_per_node
  [ -z "$gpus" ] || wanted_gpus=$(((gpus + max_nodes - 1) / max_nodes))
  needed=$((${gpus_per_task:-0} * ((ntasks + max_nodes - 1) / max_nodes)))
  [ "$needed" -gt "$gpus_on_node" ] || [ "${wanted_gpus:-0}" -gt "$gpus_on_node" ] || return 0
  [ -z "$has_typed_gpus" ] ||
    cannot "Invalid generic resource (gres) specification" "The job has $gpus_on_node GPUs on each node."
  wanted_gpus='' gpus_per_task=
}

# Sets $room to how many tasks fit on a node now, and $free_gpus.
measure() {
  eval "used=\${used_$1:-0} taken=\$taken_$1"
  free_gpus='' gpu=0 count=0
  while [ $gpu -lt "$gpus_on_node" ]; do
    has_word "$taken" $gpu || free_gpus="$free_gpus $gpu" count=$((count + 1))
    gpu=$((gpu + 1))
  done
  room=$(((cpus_on_node - used) / ${cpus_per_task:-1}))
  [ -z "$overcommits" ] || [ "$used" -ge "$cpus_on_node" ] || room=$ntasks
  [ "$is_exact" ] || [ "$used" = 0 ] || room=0
  [ "$count" -ge "${wanted_gpus:-0}" ] || room=0
  [ -z "$gpus_per_task" ] || [ $((count / gpus_per_task)) -ge "$room" ] || room=$((count / gpus_per_task))
  [ -z "$ntasks_per_node" ] || [ "$overcommits" ] || [ $((ntasks_per_node * max_nodes)) -lt "$ntasks" ] ||
    [ "$room" -le "$ntasks_per_node" ] || room=$ntasks_per_node
}

# Sets $nodes, in the job's order, and $tasks_N. Fails if there is no room.
place_tasks() {
  chosen='' chosen_count=0 total=0
  for number in $candidates; do
    [ $chosen_count -lt "$max_nodes" ] || break
    measure "$number"
    if [ "$room" -gt 0 ]; then
      eval "room_$number=$room tasks_$number=0"
      chosen="$chosen $number" chosen_count=$((chosen_count + 1)) total=$((total + room))
    elif has_word "$required" "$number"; then
      return 1
    fi
  done
  [ $chosen_count -ge "$min_nodes" ] && [ $total -ge "$ntasks" ] || return
  nodes='' number=0
  while [ $number -lt "$node_count" ]; do
    ! has_word "$chosen" $number || nodes="$nodes $number"
    number=$((number + 1))
  done
  rank=0
  while [ $rank -lt "$ntasks" ]; do
    for number in $nodes; do
      [ $rank -lt "$ntasks" ] && [ $((tasks_$number < room_$number)) = 1 ] || continue
      eval "ranks_$number=\$ranks_$number,$rank tasks_$number=$((tasks_$number + 1))"
      rank=$((rank + 1))
    done
  done
}

# Sets $ranks_N, $cpus_N and $gpus_N, and prints what the step holds: a line for each node.
assign() {
  next_rank=0
  for number in $nodes; do
    tasks=$((tasks_$number)) held=$cpus_on_node
    [ -z "$is_exact" ] || [ $((tasks * ${cpus_per_task:-1})) -gt "$held" ] || held=$((tasks * ${cpus_per_task:-1}))
    measure "$number"
    left=${wanted_gpus:-$gpus_on_node} list=
    [ -z "$gpus_per_task" ] || left=$((tasks * gpus_per_task))
    # A step that names no GPUs sees them all, and keeps none from others.
    [ "$wanted_gpus$gpus_per_task" ] || free_gpus="$free_gpus $taken"
    gpu=0
    while [ $gpu -lt "$gpus_on_node" ] && [ "$left" -gt 0 ]; do
      ! has_word "$free_gpus" $gpu || list=$list,$gpu left=$((left - 1))
      gpu=$((gpu + 1))
    done
    eval "ranks=\$ranks_$number"
    if [ "$distribution" = block ]; then
      ranks=
      while [ $((tasks -= 1)) -ge 0 ]; do ranks=$ranks,$next_rank next_rank=$((next_rank + 1)); done
    fi
    eval "ranks_$number=${ranks#,} cpus_$number=$held gpus_$number=${list#,}"
    [ "$wanted_gpus$gpus_per_task" ] || list=
    replace "$list" , ' '
    echo "$number $held $_jt_replaced"
  done
}

forget_layout() { for number in $candidates; do unset "used_$number" "taken_$number" "ranks_$number"; done; }

add_claim() {
  is_recorded "${1%/*}/pid" || return 0
  while read -r number held list; do
    eval "used_$number=$((used_$number + held)) taken_$number=\"\$taken_$number $list\""
  done 2>/dev/null <"$1"
}

lock() {
  read_process $$
  own_record="$pid $started"
  set -C
  until echo "$own_record" 2>/dev/null >"$state/lock"; do
    [ -d "$state" ] || exit 1
    # It is read twice, since a holder that has ended may have released it first.
    if ! is_recorded "$state/lock" && holder=$recorded && sleep 0.05 && ! is_recorded "$state/lock"; then
      [ "$holder" != "$recorded" ] || [ -z "$holder" ] || rm -f "$state/lock"
    else
      sleep 0.02
    fi
  done 2>/dev/null
  set +C
}

try_to_claim() {
  forget_layout
  lock
  for_each "$state" 'srun.*/claim' add_claim
  place_tasks && assign >"$own/claim"
  set -- $?
  rm -f "$state/lock"
  return "$1"
}

check_layout() {
  [ -z "$is_whole" ] || is_exact=
  find_candidates
  settle_counts
  settle_gpus
  [ "${mem:-0}" -le "${mem_on_node:-${mem:-0}}" ] ||
    cannot "Memory required by task is not available" "The job has $mem_on_node MiB on each node."
  place_tasks || cannot "More processors requested than permitted" \
    "The job has $cpus_on_node CPUs on each node. Ask sbatch for more, or give srun --overcommit."
  [ "$distribution" ] || if [ "$ntasks" -le "$max_nodes" ]; then distribution=cyclic; else distribution=block; fi
}

await_room() {
  if [ "$overlaps" ]; then
    assign >/dev/null
    return
  fi
  tries=0
  until try_to_claim; do
    [ $((tries += 1)) -le $((${patience:-tries} * 4)) ] ||
      cannot "Requested nodes are busy" "Leave out --immediate to wait, or give --overlap to share them."
    [ $tries != 8 ] || warn "Job $job_id step creation temporarily disabled, retrying (Requested nodes are busy)"
    if [ $tries -lt 40 ] || [ "$patience" ]; then sleep 0.25; else sleep 1; fi
  done
  [ $tries -lt 8 ] || warn "Step created for job $job_id"
}
