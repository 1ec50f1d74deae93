#!/usr/bin/env bash
# Installs the programs that the tests need and this machine lacks: two simulators, cargo and Chromium.
set -euo pipefail
export PATH="$PATH:$HOME/.cargo/bin"

missing=()
for program in iverilog verilator cargo; do
  command -v "$program" >/dev/null || missing+=("$program")
done
command -v chromium >/dev/null || command -v chromium-browser >/dev/null || missing+=(chromium)
[ ${#missing[@]} -gt 0 ] || exit 0

if command -v apt-get >/dev/null; then
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
elif command -v brew >/dev/null; then
  missing=("${missing[@]/iverilog/icarus-verilog}")
  brew install "${missing[@]/cargo/rust}"
else
  echo "Install these with your package manager, then run make test again: ${missing[*]}" >&2
  exit 1
fi
