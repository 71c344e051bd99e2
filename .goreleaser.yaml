# The release archive, the Debian package and their checksums. config/release/build.sh runs this.
version: 2
project_name: slipway
dist: target/dist

# Each machine builds for itself, since the binary must run to write its completions and man pages.
builds:
  - &linux
    id: linux-amd64
    builder: rust
    skip: '{{ or (ne .Runtime.Goos "linux") (ne .Runtime.Goarch "amd64") }}'
    # zig links against glibc 2.17, whichever the machine has.
    tool: config/release/cargo.sh
    targets: [x86_64-unknown-linux-gnu]
    flags: [--release, --locked, --package=slipway, --timings]
    hooks:
      post: config/release/extras.sh {{ .Path }} target/extras
  - <<: *linux
    id: linux-arm64
    skip: '{{ or (ne .Runtime.Goos "linux") (ne .Runtime.Goarch "arm64") }}'
    targets: [aarch64-unknown-linux-gnu]
  - <<: *linux
    id: macos-arm64
    skip: '{{ or (ne .Runtime.Goos "darwin") (ne .Runtime.Goarch "arm64") }}'
    tool: cargo
    command: build
    targets: [aarch64-apple-darwin]

archives:
  - formats: [tar.gz]
    wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - CHANGELOG.md
      - { src: target/extras/completions, dst: completions }
      - { src: target/extras/man, dst: man }

nfpms:
  - formats: [deb]
    maintainer: Slipway maintainers
    description: Deploys to Kubernetes, and takes down what it deployed
    license: Apache-2.0
    section: admin
    dependencies: [libc6 (>= 2.17)]
    recommends: [ca-certificates]
    suggests: [git]
    contents:
      - { src: LICENSE, dst: /usr/share/doc/slipway/copyright }
      - { src: CHANGELOG.md, dst: /usr/share/doc/slipway/CHANGELOG.md }
      - { src: target/extras/man/*.1.gz, dst: /usr/share/man/man1/ }
      - { src: target/extras/completions/slipway.bash, dst: /usr/share/bash-completion/completions/slipway }
      - { src: target/extras/completions/slipway.fish, dst: /usr/share/fish/vendor_completions.d/slipway.fish }
      - { src: target/extras/completions/slipway.zsh, dst: /usr/share/zsh/vendor-completions/_slipway }

checksum:
  name_template: "slipway_{{ .Version }}_{{ .Runtime.Goos }}_{{ .Runtime.Goarch }}.sha256"

snapshot:
  version_template: "{{ .Env.SLIPWAY_VERSION }}"

# The release workflow publishes, since it joins the files of several machines.
release:
  disable: true
