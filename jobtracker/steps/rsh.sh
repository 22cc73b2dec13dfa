# Stands in for ssh where an MPI starts its daemons on other nodes: [OPTION...] HOST COMMAND...
# As a step, a daemon has the script's variables. It needs no sshd, and no entry in /etc/passwd.

while :; do
  case $1 in
    -[bcDEeFIiJLlmOopRSWw]) shift 2 ;;
    -*) shift ;;
    *) break ;;
  esac
done
host=${1%%.*}
shift
# The daemon is one task that has the whole node, and starts the ranks itself.
is_for_the_daemon() {
  case $1 in SLURM_GPUS_PER_TASK | SLURM_NTASKS_PER_GPU | SLURM_LABELIO | SLURM_STD*MODE | SRUN_*) return 1 ;; esac
}
keep_variables is_for_the_daemon
# It may go into the background, and ssh would leave it running.
put JOBTRACKER_SLURM_STEP=ssh
exec_with_environment '' '' "$folder/bin/srun" --quiet --overlap --preserve-env --export=ALL --input=none \
  --nodes=1 --ntasks=1 --ntasks-per-node=1 --nodelist="$host" "$shell" -c "$*"
