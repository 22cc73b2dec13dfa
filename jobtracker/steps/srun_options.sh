# What srun's options and variables mean, as in Slurm 22.05. Each option is honoured, noted or refused.

# Sets the option that a variable stands for. The others that Slurm reads would change nothing here.
take_variable() {
  case $1 in
    SLURM_NTASKS | SLURM_NPROCS) option=ntasks ;;
    SLURM_JOB_NUM_NODES) option=nodes ;;
    SLURM_NTASKS_PER_NODE) option=ntasks-per-node ;;
    SLURM_NTASKS_PER_GPU) option=ntasks-per-gpu ;;
    SRUN_CPUS_PER_TASK) option=cpus-per-task ;;
    SLURM_GPUS) option=gpus ;;
    SLURM_GPUS_PER_NODE) option=gpus-per-node ;;
    SLURM_GPUS_PER_TASK) option=gpus-per-task ;;
    SLURM_GRES) option=gres ;;
    SLURM_GPU_BIND) option=gpu-bind ;;
    SLURM_DISTRIBUTION) option=distribution ;;
    SLURM_EXACT) option=exact ;;
    SLURM_EXCLUSIVE) option=exclusive ;;
    SLURM_OVERLAP) option=overlap ;;
    SLURM_OVERCOMMIT) option=overcommit ;;
    SLURM_EXPORT_ENV | SRUN_EXPORT_ENV) option='export' ;;
    SLURM_KILL_BAD_EXIT) option=kill-on-bad-exit ;;
    SLURM_WAIT) option='wait' ;;
    SLURM_TIMELIMIT) option='time' ;;
    SLURM_IMMEDIATE) option=immediate ;;
    SLURM_LABELIO) option=label ;;
    SLURM_MPI_TYPE) option=mpi ;;
    SLURM_OPEN_MODE) option=open-mode ;;
    SLURM_STDOUTMODE) option=output ;;
    SLURM_STDERRMODE) option=error ;;
    SLURM_STDINMODE) option=input ;;
    SLURM_REMOTE_CWD | SLURM_WORKING_DIR) option=chdir ;;
    SLURM_PROLOG) option=prolog ;;
    SLURM_EPILOG) option=epilog ;;
    SLURM_TASK_PROLOG) option=task-prolog ;;
    SLURM_TASK_EPILOG) option=task-epilog ;;
    SLURM_BCAST) option=bcast ;;
    SRUN_CONTAINER) option=container ;;
    *) return 0 ;;
  esac
  [ -z "$2" ] || take "$option" "$2"
}

read_variables() {
  is_typed=
  # Of two names for one option, the later here wins.
  for variable in SLURM_NPROCS SLURM_EXPORT_ENV; do ! get $variable || take_variable $variable "$value"; done
  IFS=$newline
  # shellcheck disable=SC2086
  set -- $environment
  unset IFS
  for entry; do
    case $entry in
      SLURM_NPROCS=* | SLURM_EXPORT_ENV=*) ;;
      SLURM_* | SRUN_*) take_variable "${entry%%=*}" "${entry#*=}" ;;
    esac
  done
  is_typed=1
}

# Slurm's line is the first, and each further argument is another.
refuse() {
  for line; do say "srun: error: $line"; done
  exit 255
}

# OPTION VALUE LEAST: sets $plain.
read_number() {
  is_number "$2" && unpad "$2" && [ "$plain" -ge "$3" ] || refuse "Invalid numeric value \"$2\" for --$1."
}

# Sets $plain from a count, which may follow a GPU's type.
read_gpus() {
  read_number "$1" "${2##*:}" 0
  # What is typed replaces whatever the job's own options said.
  [ -z "$is_typed" ] || [ "$has_typed_gpus" ] || gpus='' gpus_per_node='' gpus_per_task='' has_typed_gpus=1
}

read_gres() {
  case $1 in
    none | NONE) read_gpus gres 0 ;;
    *,*) refuse "--gres=$1 is not supported: a step can ask only for GPUs, of one type." ;;
    gpu:*[!0-9]*:* | gpu:[0-9] | gpu:[0-9][0-9] | gres:gpu:*) read_gpus gres "$1" ;;
    gpu | gpu:*) read_gpus gres 1 ;;
    *) fail "Unable to create step for job $job_id: Invalid generic resource (gres) specification" ;;
  esac
  gpus_per_node=$plain
}

# Sets $plain, in MiB.
read_size() {
  plain=${2%%[!0-9]*}
  is_number "$plain" || refuse "Invalid --$1 specification"
  unit=${2#"$plain"}
  unpad "$plain"
  case ${unit%[Bb]} in
    [Kk]) plain=$(((plain + 1023) / 1024)) ;;
    '' | [Mm]) ;;
    [Gg]) plain=$((plain * 1024)) ;;
    [Tt]) plain=$((plain * 1048576)) ;;
    *) refuse "Invalid --$1 specification" ;;
  esac
}

read_time() {
  case $1 in
    -1 | INFINITE | infinite | UNLIMITED | unlimited) set -- 0 ;;
    *-*-* | *:*:*:* | *:*-*) refuse "Invalid --time specification" ;;
    *-*:*:*) set -- "$1" ;;
    *-*:*) set -- "$1:0" ;;
    *-*) set -- "$1:0:0" ;;
    *:*:*) set -- "0-$1" ;;
    *:*) set -- "0-0:$1" ;;
    *) set -- "0-0:$1:0" ;;
  esac
  rest=$1: time_limit=0
  for factor in 1 24 60 60; do
    [ "$rest" ] || break
    is_number "${rest%%[-:]*}" || refuse "Invalid --time specification"
    unpad "${rest%%[-:]*}"
    time_limit=$((time_limit * factor + plain)) rest=${rest#*[-:]}
  done
}

# OPTION WHY. They are printed once all options are read, since --quiet may follow.
note() { [ -z "$is_typed" ] || notes="$notes$1 $2$newline"; }

print_notes() {
  [ -z "$is_quiet" ] && [ "$notes" ] || return 0
  while read -r option why; do
    [ "$option" ] && [ ! -e "$state/noted.$option" ] || continue
    true >"$state/noted.$option"
    say "srun: note: --$option is ignored: $why."
  done <<END
$notes
END
}

print_help() {
  cat <<'END'
Usage: srun [OPTIONS] PROGRAM [ARGUMENTS]

Starts tasks on the nodes of this job. Options are as in Slurm:
  where      -n -N -c --ntasks-per-node -w -x -r -m block|cyclic -O --exact --overlap -I
  GPUs       -G --gres --gpus-per-node --gpus-per-task --ntasks-per-gpu
  streams    -l -o -e -i --open-mode --pty
  the rest   -D --export -E -J -K -W -t -Q
END
}

take() {
  case $1 in
    ntasks) read_number "$1" "$2" 1 && ntasks=$plain ;;
    nodes)
      is_number "${2%%-*}" && is_number "${2#*-}" || refuse "\"$2\" is not a valid node count"
      read_number "$1" "${2%%-*}" 1 && min_nodes=$plain
      read_number "$1" "${2#*-}" "$min_nodes" && max_nodes=$plain ;;
    ntasks-per-node | tasks-per-node) read_number "$1" "$2" 1 && ntasks_per_node=$plain ;;
    ntasks-per-gpu | ntasks-per-tres) read_number "$1" "$2" 1 && ntasks_per_gpu=$plain ;;
    cpus-per-task) read_number "$1" "$2" 1 && cpus_per_task=$plain is_exact=1 ;;
    relative) read_number "$1" "$2" 0 && relative=$plain ;;
    nodelist | nodefile) nodelist=$2 && { [ "$1" = nodelist ] || case $2 in */*) ;; *) nodelist=./$2 ;; esac; } ;;
    exclude) exclude=$2 ;;
    distribution)
      case ${2%%[:,]*} in
        block | cyclic) distribution=${2%%[:,]*} ;;
        '*') distribution= ;;
        *) [ -z "$is_typed" ] || refuse "--distribution=$2 is not supported. Use block or cyclic." ;;
      esac ;;
    exact | exclusive) is_exact=1 ;;
    whole) is_whole=1 ;;
    overlap | oversubscribe) overlaps=1 ;;
    overcommit) overcommits=1 ;;
    immediate) read_number "$1" "${2:-1}" 0 && patience=$plain ;;
    gpus) read_gpus "$1" "$2" && gpus=$plain ;;
    gpus-per-node) read_gpus "$1" "$2" && gpus_per_node=$plain ;;
    gpus-per-task) read_gpus "$1" "$2" && gpus_per_task=$plain ;;
    gres) read_gres "$2" ;;
    mem) read_size "$1" "$2" && mem=$plain ;;
    mem-per-cpu | mem-per-gpu) read_size "$1" "$2" ;;
    label) is_labelled=1 ;;
    output) output=$2 ;;
    error) error=$2 ;;
    input) input=$2 ;;
    open-mode) case $2 in [Aa]*) append=1 ;; [Tt]*) append= ;; *) refuse "Invalid --open-mode specification" ;; esac ;;
    pty) wants_terminal=1 ;;
    chdir) case $2 in /*) workdir=$2 ;; *) workdir=$PWD/$2 ;; esac ;;
    export) exports=$2 ;;
    preserve-env) preserves=1 ;;
    job-name) step_name=$2 ;;
    kill-on-bad-exit) read_number "$1" "${2:-1}" 0 && kills_on_bad_exit=$plain ;;
    wait) read_number "$1" "$2" 0 && wait_limit=$plain ;;
    time) read_time "$2" ;;
    quiet) is_quiet=1 ;;
    jobid)
      has_word "$own_ids" "$2" ||
        refuse "--jobid=$2 is not supported: srun starts steps only in its own job, $job_id." ;;
    mpi) mpi=$2 ;;
    help | usage) print_help && exit ;;
    version) echo "slurm $slurm_version" && exit ;;
    # Output is never held back, an interrupt is passed on at once, and tasks share what the pod has.
    unbuffered | disable-status | quit-on-interrupt | use-min-nodes | cpus-per-gpu) ;;
    cpu-bind | cpu_bind)
      case $2 in q | quiet | no | none) ;; *) note cpu-bind "tasks are not bound to hardware" ;; esac ;;
    gpu-bind) case $2 in none) shares_gpus=1 ;; *) note "$1" "only --gpus-per-task binds tasks to GPUs" ;; esac ;;
    accel-bind | mem-bind | hint | gres-flags | ntasks-per-core | ntasks-per-socket | threads-per-core | \
      cores-per-socket | sockets-per-node | extra-node-info | core-spec | thread-spec | gpus-per-socket)
      note "$1" "tasks are not bound to hardware" ;;
    cpu-freq | gpu-freq | power) note "$1" "nodes are used as they are" ;;
    acctg-freq | profile | comment) note "$1" "steps are not recorded" ;;
    verbose | slurmd-debug | msg-timeout | threads | network | resv-ports | compress | propagate | \
      no-kill | interactive)
      note "$1" "it has no meaning for a step here" ;;
    account | begin | bb | bbf | cluster | clusters | cluster-constraint | constraint | contiguous | deadline | \
      delay-boot | hold | licenses | mail-type | mail-user | mcs-label | mincpus | nice | partition | prefer | \
      priority | qos | reboot | reservation | signal | spread-job | switches | time-min | tmp | wckey)
      note "$1" "it applies to a new job, and this is a step of job $job_id" ;;
    het-group | pack-group)
      refuse "--$1 is not supported: there are no heterogeneous jobs. Submit a job for each part." ;;
    multi-prog) refuse "--$1 is not supported. Run a script that chooses by \$SLURM_PROCID." ;;
    prolog | epilog | task-prolog | task-epilog)
      refuse "--$1 is not supported. Run a script that does it around the program." ;;
    container | container-image | image)
      refuse "--$1 is not supported for a step, which runs in the job's image. Give it to sbatch." ;;
    bcast | bcast-exclude | send-libs) refuse "--$1 is not supported. Keep the program in the job's shared folder." ;;
    dependency) refuse "--$1 is not supported for a step. Order steps in the script, with wait." ;;
    *) refuse "--$1 is not supported within a job. Leave it out." ;;
  esac
}
