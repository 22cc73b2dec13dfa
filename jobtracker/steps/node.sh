# Sets up a node of the job: its variables, and what its commands need to know of it.

# The image's variables give way to the submitter's, and those to Slurm's.
add_job_variables() {
  get PATH
  image_path=${value:-/usr/local/bin:/usr/bin:/bin}
  # shellcheck source=/dev/null
  . "$folder/variables.sh"
  put "PATH=$folder/bin:${inherited_path:+$inherited_path:}$image_path"
  put "HOSTNAME=$host" "SLURMD_NODENAME=$host" "SLURM_TOPOLOGY_ADDR=$host"
  while read -r field real _; do
    case $field in
      Uid:) uid=$real ;;
      Gid:) gid=$real && break ;;
    esac
  done </proc/self/status
  put "SLURM_JOB_UID=$uid" "SLURM_JOB_GID=$gid"
  # The submitter's may be a folder that only the head node has.
  get TMPDIR && { [ -d "$value" ] || mkdir -p -- "$value" 2>/dev/null; } && [ -w "$value" ] || put TMPDIR=/tmp
}

# Sets $node and $host for a pod other than the first.
identify_worker() {
  read -r own_name </proc/sys/kernel/hostname
  node=0
  for host in $hosts; do
    [ "$node" = 0 ] || [ "$host" != "${own_name%%.*}" ] || return 0
    node=$((node + 1))
  done
  # On its node's network, a pod has that node's name.
  get JOB_COMPLETION_INDEX && is_number "$value" && [ $((value + 1)) -lt "$node_count" ] ||
    fail "Neither this pod's name, $own_name, nor JOB_COMPLETION_INDEX tells which it is of: $hosts."
  node=$((value + 1))
  host_of $node
}

# The container runtime would enter the folder as root, past its parents' permissions, and make it if it is missing.
enter_job_folder() {
  cd "$job_folder" 2>/dev/null && unset OLDPWD && return
  reason="No such file or directory"
  above=$job_folder
  while [ "$above" ] && [ ! -e "$above" ]; do above=${above%/*}; done
  [ -x "${above:-/}" ] || reason="Permission denied"
  fail "Cannot enter the job's folder $job_folder: $reason. Submit it from one that you can use on a shared volume."
}

use_image_programs() { ! get PATH || PATH=$value:/usr/bin:/bin; }

# Sets $address. Succeeds with none if the image has no program that looks names up.
resolve() {
  address=
  if command -v getent >/dev/null; then
    address=$(getent ahosts "$1")
  else
    while read -r listed names; do
      for name in $names; do [ "$name" != "$1" ] || address=${address:-$listed}; done
    done 2>/dev/null </etc/hosts
    if [ -z "$address" ]; then
      command -v nslookup >/dev/null || return 0
      # Its exit code tells of the last of the search domains only.
      address=$(nslookup "$1" 2>/dev/null)
      case $address in *Name:*Address*) address=${address#*Name:*Address*: } ;; *) address= ;; esac
    fi
  fi
  address=${address%%[!0-9a-fA-F.:]*}
  [ "$address" ]
}

# Steps need no names, so a job goes on without them.
await_names() {
  seconds_up
  give_up=$((now + name_patience))
  for wanted; do
    until resolve "$wanted"; do
      seconds_up
      if [ "$now" -ge "$give_up" ]; then
        say "$program: warning: the name $wanted does not resolve. Check the pod's dnsPolicy and the cluster's DNS."
        return
      fi
      sleep 0.5
    done
  done
}

# Writes down what `load_node` reads, but for the keeper's record.
describe_node() {
  mailbox='' address=127.0.0.1
  if [ "$node_count" -gt 1 ]; then
    mailbox=${PWD%/}/$mailbox_name
    # What a step sends to another node is the difference from this, so the submitter's secrets stay off the volume.
    (exec_with_environment '' '' "$(command -v cat)" /proc/self/environ) |
      (umask 077 && tr '\000\n' '\n\377' >"$state/base")
    [ "$node" = 0 ] || await_names "${hosts%% *}"
    resolve "$host"
  fi
  setsid=$(command -v setsid) reset_signals=--default-signal
  env "$reset_signals" "$shell" -c : 2>/dev/null || reset_signals=
  save PATH node mailbox address setsid reset_signals uid gid >"$state/node.sh" && mkfifo -m 600 "$state/wake" ||
    fail "Cannot write to $state."
}
