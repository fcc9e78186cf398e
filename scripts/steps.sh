# shellcheck shell=bash
# Timed steps for the other scripts, which source this file. It also moves to the repository's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

declare -a background_pids=() background_logs=()

# step NAME COMMAND...
step() {
    local name=$1 started=$SECONDS status=0
    shift
    echo "==> $name"
    "$@" || status=$?
    if ((status == 0)); then
        echo "==> $name: ok, $((SECONDS - started)) s"
    else
        echo "==> $name: FAILED with status $status, $((SECONDS - started)) s"
    fi
    return "$status"
}

# background NAME COMMAND... runs a step beside the following ones, and holds its output back for `collect`.
background() {
    local log
    log=$(mktemp)
    step "$@" >"$log" 2>&1 &
    background_pids+=($!) background_logs+=("$log")
}

# Waits for every background step, and fails if one did.
collect() {
    local index status=0
    for index in "${!background_pids[@]}"; do
        wait "${background_pids[index]}" || status=$?
        cat "${background_logs[index]}"
        rm "${background_logs[index]}"
    done
    background_pids=() background_logs=()
    return "$status"
}

# uv reads none of them by itself.
give_uv_the_settings_of_pip() {
    local index=${PIP_INDEX_URL:-$(target/venv/bin/pip config get global.index-url 2>/dev/null || true)}
    [[ -z $index ]] || export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}
    [[ -z ${PIP_CERT:-} ]] || export SSL_CERT_FILE=${SSL_CERT_FILE:-$PIP_CERT}
}
