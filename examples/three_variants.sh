#!/usr/bin/env bash
# Three sampling settings of one model, through judged battles to a leaderboard and a retirement.
# It uses a home of its own, and takes about five minutes on two cores.
set -euo pipefail
export GREENROOM_HOME="${GREENROOM_HOME:-$(mktemp -d)}"
trap 'greenroom down' EXIT
model="${1:-HuggingFaceTB/SmolLM2-135M-Instruct}"

greenroom submit "$model" --set generation_params.best_of=4 --set generation_params.temperature=0.7 --json >"$GREENROOM_HOME/first.json"
first=$(python -c 'import json, sys; print(json.load(sys.stdin)["submission_id"])' <"$GREENROOM_HOME/first.json")
base="${first%_v*}" version="${first##*_v}"
greenroom resubmit "$first" --set generation_params.temperature=0.8 >/dev/null
greenroom resubmit "$first" --set generation_params.temperature=2 --set generation_params.best_of=1 >/dev/null

greenroom arena run --limit 40
greenroom compare "${base}_v$((version + 2))" "$first"
greenroom retire --keep 2 --min-battles 40
