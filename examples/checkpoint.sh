#!/bin/sh
# A job that can be moved: it saves its place on USR1, and goes on from there when restarted.
# Usage: ttctl submit --gpus 1 --prefer cloud,edge examples/checkpoint.sh [STEPS]
#TTCC --movable --signal B:USR1@30

steps=${1:-600}
checkpoint=checkpoint-$TTCC_JOB_ID
step=$(cat "$checkpoint" 2>/dev/null || echo 0)

save() {
    # Renaming means that a checkpoint is never half written.
    echo "$step" >"$checkpoint.new" && mv "$checkpoint.new" "$checkpoint"
}
# The signal also comes ahead of a time limit, where a status of 0 would pass for success.
trap 'save; echo "saved at step $step"; exit 75' USR1

echo "restart $TTCC_RESTART_COUNT: from step $step on $TTCC_GPUS"
while [ "$step" -lt "$steps" ]; do
    sleep 0.1 # the work
    step=$((step + 1))
done
# A job that ends just as it is being moved is still restarted, and must find nothing left to do.
save
echo "finished step $step"
