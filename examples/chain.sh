#!/bin/sh
# A step on this machine, an array on the cluster, then a last step here. Usage: chain.sh [IMAGE]
set -eu

prepare=$(jobtracker submit --name prepare --backend local -- echo 'inputs are ready')
fit=$(jobtracker submit --name fit --image "${1:-busybox}" --array 1-4%2 --dependency "afterok:$prepare" \
    -- sh -c 'echo $((JOBTRACKER_ARRAY_INDEX * JOBTRACKER_ARRAY_INDEX))')
collect=$(jobtracker submit --name collect --backend local --dependency "afterok:$fit" -- echo 'all four have ended')

jobtracker wait "$collect"
jobtracker history "$prepare" "$fit" "$collect"
