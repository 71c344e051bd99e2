# Publishes the archives, the Debian packages and their checksums for a tag such as v0.2.0.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95
      - name: Check that the tag is the crate's version
        run: cargo pkgid slipway | grep -x ".*@${GITHUB_REF_NAME#v}"
      - run: config/release/build.sh
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: |
            target/dist/*.tar.gz
            target/dist/*.deb
            target/dist/*.sha256

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: downloads
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" downloads/* --verify-tag --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
