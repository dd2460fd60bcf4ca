#!/usr/bin/env bash
# Lints the shell scripts and the systemd unit. Missing tools get installed.
# `cargo xtask test deployment::` tests the chart and the compose file.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v shellcheck >/dev/null || ! command -v systemd-analyze >/dev/null; then
    echo "Installing shellcheck and systemd with apt-get." >&2
    as_root=$([ "$EUID" = 0 ] && echo env || echo sudo)
    apt=("$as_root" DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    "${apt[@]}" update
    "${apt[@]}" install --no-install-recommends shellcheck systemd
fi

git grep -lzE '^#!/(usr/bin/env |bin/)(ba)?sh$' -- ':!*.rs' | xargs --null shellcheck

folder=$(mktemp --directory)
trap 'rm -rf "$folder"' EXIT
# `verify` wants the program to exist, and reports an unknown key without failing.
sed 's|/usr/local/bin/walrelay|/bin/true|' docker/walrelay.service >"$folder/walrelay.service"
if ! findings=$(systemd-analyze verify "$folder/walrelay.service" 2>&1) ||
    [[ $findings == *walrelay.service* ]]; then
    echo "$findings" >&2
    exit 1
fi
# An exposure of at most 1.5, out of 10.
systemd-analyze security --offline=true --threshold=15 "$folder/walrelay.service" | tail --lines=1
