#!/usr/bin/env bash
# Builds the Dockerfile around a binary that is already there, with no registry and no daemon.
#
#   config/image/build.sh BINARY NAME ARCHIVE
#
# ARCHIVE gets the image NAME, in the form that `docker load` and `ctr images import` read. BINARY
# must run on Debian 12. Needs root, buildah, debootstrap and micromamba.
set -euo pipefail

fail() {
  echo "$*" >&2
  exit 2
}

[[ $# == 3 ]] || fail "usage: $0 BINARY NAME ARCHIVE"
binary=$1 name=$2 archive=$3
[[ -f $binary ]] || fail "there is no file $binary"
[[ -d $(dirname "$archive") ]] || fail "there is no folder $(dirname "$archive")"
[[ $EUID == 0 ]] || fail "run this as root, which debootstrap needs"
for program in buildah debootstrap micromamba; do
  command -v "$program" >/dev/null || fail "install $program"
done

repository=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT

# A store of its own leaves nothing behind. vfs and chroot work inside a container too.
export BUILDAH_ISOLATION=chroot
buildah() {
  command buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"
}

echo "==> Debian 12, in place of BASE_IMAGE"
debootstrap --variant=minbase bookworm "$work/debian" >"$work/debootstrap.log" ||
  fail "$(tail "$work/debootstrap.log")"
rm -rf "$work"/debian/{dev/*,var/cache/apt/*,var/lib/apt/lists/*,etc/hostname,etc/resolv.conf}
container=$(buildah from scratch)
buildah add --quiet "$container" "$work/debian" /
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
buildah commit --quiet "$container" localhost/base

echo "==> The same with this machine's micromamba, in place of MICROMAMBA_IMAGE"
certificates=/etc/ssl/certs/ca-certificates.crt
buildah copy --quiet "$container" "$(realpath "$(command -v micromamba)")" /usr/bin/micromamba
buildah copy --quiet "$container" "$(realpath "${SSL_CERT_FILE:-$certificates}")" "$certificates"
# That image does not run as root either.
buildah config --user 65534 --env HOME=/tmp "$container"
buildah commit --quiet --rm "$container" localhost/micromamba

echo "==> The Dockerfile, with $binary in place of its stage \`build\`"
install -D -m 755 "$binary" "$work/build/source/target/release/slipway"
buildah build --pull-never --build-context "build=$work/build" \
  --build-arg BASE_IMAGE=localhost/base --build-arg MICROMAMBA_IMAGE=localhost/micromamba \
  --iidfile "$work/id" "$repository"
image=$(<"$work/id")

echo "==> Each program starts, as the image's user and as one that it does not know"
container=$(buildah from --pull-never "$image")
for user in 65532:65532 1000680000:0; do
  # shellcheck disable=SC2016 # The container's shell expands these.
  buildah run --user "$user" "$container" -- sh -ec 'touch "$HOME/$(id -u)"
    slipway --version; helm version --short; kustomize version; git --version; ssh -V'
done

buildah push --quiet "$image" "docker-archive:$work/image.tar:$name"
mv "$work/image.tar" "$archive"
echo "$archive holds $name"
