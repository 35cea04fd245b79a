# Helpers for the transcripts beside this file. Each step runs in a new shell that reads it first.
[ ! -e ids ] || . ./ids
# job NAME ARGUMENTS: submits a job, and keeps its id in $NAME for later steps.
job() { local id; id=$(sbatch --parsable "${@:2}") && echo "$1=$id" >>ids && eval "$1=$id"; }
# back FORMAT ARGUMENTS: submits a held job, and prints what squeue says of it.
back() { local j; j=$(sbatch --parsable -H "${@:2}") && squeue -h -j "$j" -o "$1"; }
await() { local n=0; until eval "$1"; do [ $((n += 1)) -lt 1200 ] || exit 99; sleep 0.05; done; }
ended() { timeout 60 ttctl wait "$@" >/dev/null 2>&1; true; }
# names NAME...: where a line starts with one of these jobs' ids, writes its name.
names() { local s= n; for n; do s+="s/^${!n}(\\b|_)/$n\\1/;"; done; sed -E "$s"; }
