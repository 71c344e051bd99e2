#!/usr/bin/env bash
# Runs cargo with the oldest supported glibc added to the target, which GoReleaser cannot express.
set -euo pipefail
exec cargo "${@/%-linux-gnu/-linux-gnu.2.17}"
