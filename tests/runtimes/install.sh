#!/bin/sh
# Installs the runtimes that portable models are tested in, each apart from lowtide's environment.
set -eu
folder="${XDG_CACHE_HOME:-$HOME/.cache}/lowtide-tools/runtimes"
cmp -s "$0" "$folder/installed" && exit
rm -rf "$folder"

for python in python3.12 python3.11 ""; do
    [ -n "$python" ] || { echo "onnxruntime 1.18 needs Python 3.11 or 3.12 on the path." >&2; exit 1; }
    "$python" -c "" 2>/dev/null && break
done

# With --no-deps, OpenVINO comes without openvino-telemetry, and so can send nothing anywhere.
environment() {
    "$python" -m venv "$folder/$1"
    pip="$folder/$1/bin/pip"
    shift
    "$pip" install --quiet --disable-pip-version-check --no-compile --no-deps "$@"
}
environment openvino openvino==2026.4.1 numpy==1.26.4
environment onnxruntime-1.18 onnxruntime==1.18.1 numpy==1.26.4

npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder/onnxruntime-web" \
    onnxruntime-web@1.30.0

cp "$0" "$folder/installed"
