#!/bin/sh
# Builds ttcc, starts a private cluster with two simulated GPUs, lets three real jobs compete for
# them, shows who got what, and cleans up. It needs no root and no GPU.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
cargo build --locked --bins
PATH=$(cd "${CARGO_TARGET_DIR:-target}/debug" && pwd):$PATH

# A socket's path must be short, which one under $TMPDIR may not be.
work=$(mktemp -d /tmp/ttcc-quickstart.XXXXXX)
cd "$work"
export TTCC_SERVER="$work/ttccd.sock"
# A session of its own keeps Ctrl-C from ending the controller before it has ended the jobs.
setsid ttccd --config "$root/examples/two-gpus.toml" --simulate \
    --state-dir state --socket "$TTCC_SERVER" 2>ttccd.log &
controller=$!

clean_up() {
    ttctl cancel 1 2 3 2>/dev/null || true
    ttctl wait 1 2 3 2>/dev/null || true
    kill "$controller" 2>/dev/null && wait "$controller"
    cd / && rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 1' INT TERM

say() { printf '\n# %s\n' "$*"; }
show() {
    printf '$'
    for word; do
        case $word in *' '*) printf " '%s'" "$word" ;; *) printf ' %s' "$word" ;; esac
    done
    echo
    "$@"
}
await() {
    tries=0
    until "$@" >/dev/null 2>&1; do
        tries=$((tries + 1))
        [ "$tries" -lt 300 ] || { echo "gave up on: $*" >&2 && cat ttccd.log >&2 && exit 1; }
        sleep 0.1
    done
}

await ttctl nodes
say "A cluster with one edge GPU and one cloud GPU."
show ttctl nodes

say "A and B both prefer the cloud GPU. B can checkpoint. C prefers the edge GPU."
cp "$root/examples/checkpoint.sh" .
show ttctl submit --name A --gpus 1 --prefer cloud,edge -- sh -c 'until [ -e go ]; do sleep 0.1; done'
show ttctl submit --name B --gpus 1 --prefer cloud,edge checkpoint.sh 40
show ttctl submit --name C --gpus 1 --prefer edge,cloud -- printenv TTCC_GPUS
await test -s ttcc-2.out
show ttctl queue

say "A ends. C could take its GPU, but a chain does better: cloud goes to B, and B's edge to C."
sleep 1
touch go
show ttctl wait 1 2 3
show ttctl queue --all
show ttctl logs 2
echo '$ ttctl show 3'
ttctl show 3 | grep -E '^(Prefers|Lease|Rank|Trade) '
ttctl show 3 | grep -q '^Trade '

say "The same scheduler replays traces. Here 1,000 invented training jobs say how fast they run on each"
echo "# of three types of GPU. Compare the mean completion with that of backfill on the fastest free type."
cp "$root/examples/mixed-gpus.toml" .
show ttccd --generate mixed-gpus --out mixed.csv
show ttccd --virtual-clock --config mixed-gpus.toml --trace mixed.csv --policy ttcc,easy --placement fastest
