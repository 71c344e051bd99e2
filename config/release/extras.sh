#!/usr/bin/env bash
# Writes a binary's shell completions and man pages into a folder: extras.sh BINARY FOLDER
set -euo pipefail
binary=$1 folder=$2

rm -rf "${folder:?}"/{completions,man}
mkdir -p "$folder/completions"
for shell in bash fish zsh; do
  "$binary" completions "$shell" --output text >"$folder/completions/slipway.$shell"
done
"$binary" man-pages "$folder/man"
gzip -9 -n "$folder"/man/*.1
