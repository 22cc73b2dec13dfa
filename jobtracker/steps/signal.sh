# SIGNAL WHOM: for `scancel --signal` and `--signal`. As in Slurm, a step's signal is for all of its processes.

if [ "$2" = shell ]; then
  ! is_recorded "$state/shell" || kill -s "$1" "$recorded" 2>/dev/null
  exit 0
fi
roots='' sessions='' marked=
[ "$2" = steps ] || add_root "$state/shell"
for_each "$state" 'step.*/task.*' add_task
# A script that has become srun passes nothing on: its tasks have been found already.
for_each "$state" 'srun.*/pid' add_srun
# shellcheck disable=SC2086
set -- "$1" $roots
name=$1 roots=
shift
for root; do has_word "$sruns" "$root" || roots="$roots $root"; done
signal_trees "$name"
