#!/usr/bin/env bash
# Builds this machine's release archive, Debian package and checksums into target/dist.
# Needs Rust and a conda client, and installs GoReleaser and zig into .tools.
set -euo pipefail
cd "$(dirname "$0")/../.."

tools=$PWD/.tools/release
if [[ ! -x $tools/bin/cargo-zigbuild ]]; then
  if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "install micromamba, mamba or conda: the release tools come from conda-forge" >&2
    exit 1
  fi
  rm -rf "$tools"
  "$conda" create --yes --quiet --override-channels -c conda-forge --prefix "$tools" \
    goreleaser=2.11 zig=0.15 python=3.11 pip
  "$tools/bin/pip" install --quiet --no-deps cargo-zigbuild==0.24.1
fi

package=$(cargo pkgid slipway)
# As a snapshot it needs no tag, and publishes nothing. The release workflow uploads the files.
PATH=$PATH:$tools/bin SLIPWAY_VERSION=${package##*[@#]} \
  "$tools/bin/goreleaser" release --snapshot --clean --timeout 2h
