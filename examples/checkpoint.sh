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
    echo "saved at step $step"
    exit 0
}
trap save USR1

echo "restart $TTCC_RESTART_COUNT: from step $step on $TTCC_GPUS"
while [ "$step" -lt "$steps" ]; do
    sleep 0.1 # the work
    step=$((step + 1))
done
rm -f "$checkpoint"
echo "finished step $step"
