#!/usr/bin/env bash
# Installs the programs that the tests need and this machine lacks: two simulators, cargo, Chromium, and
# on Debian and its kin an emulator and a linker for the NEON kernels.
set -euo pipefail
export PATH="$PATH:$HOME/.cargo/bin"

missing=()
for program in iverilog verilator cargo; do
  command -v "$program" >/dev/null || missing+=("$program")
done
command -v chromium >/dev/null || command -v chromium-browser >/dev/null || missing+=(chromium)
if command -v apt-get >/dev/null; then
  command -v qemu-aarch64 >/dev/null || missing+=(qemu-user)
  command -v aarch64-linux-gnu-ld >/dev/null || missing+=(binutils-aarch64-linux-gnu)
fi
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
