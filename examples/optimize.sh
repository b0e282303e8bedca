#!/bin/sh
# Optimizes a graph on a server with curl and jq, and downloads the artifacts. It replaces no file.
#
#     examples/optimize.sh model.onnx out '{"dims": {"batch": 8}}'
#
# LOWTIDE_SERVER names the server, and LOWTIDE_API_KEY holds its key if it asks for one.
set -eu

graph=${1:?Usage: $0 GRAPH FOLDER [OPTIONS]}
folder=${2:?Usage: $0 GRAPH FOLDER [OPTIONS]}
options=${3:-"{}"}
server=${LOWTIDE_SERVER:-http://127.0.0.1:8000}

api() {
    route=$1
    shift
    curl --silent --show-error -H "Authorization: Bearer ${LOWTIDE_API_KEY:-}" "$@" "$server$route"
}

field() {
    printf '%s' "$job" | jq --raw-output "$1"
}

job=$(api /v1/optimize -F "graph=@\"$graph\"" --form-string "options=$options")
while [ "$(field .status)" = queued ] || [ "$(field .status)" = running ]; do
    job=$(api "/v1/jobs/$(field .id)" -H 'Prefer: wait=30')
done

# A refused request is a problem document, and a failed job holds one.
if [ "$(field .status)" != succeeded ]; then
    field '.detail // .error.detail // "The job was \(.status)."' >&2
    exit 1
fi

names=$(field '.artifacts | keys[]')
for name in $names; do
    if [ -e "$folder/$name" ] || [ -L "$folder/$name" ]; then
        echo "$folder/$name exists. Move it away, or choose another folder." >&2
        exit 2
    fi
done
for name in $names; do
    api "/v1/jobs/$(field .id)/artifacts/$name" --fail --create-dirs --output "$folder/$name"
done
field '.result.planned | "Planned arena: \(.before.arena_bytes) -> \(.after.arena_bytes) bytes"'
