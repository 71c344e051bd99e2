# The worker's image: slipway, with the programs that charts, git and kustomize sources need. For an
# exec credential plugin, add its program in an image of your own.
#
# config/image/build.sh builds this file with no registry, from a binary that is already there.
ARG RUST_IMAGE=rust:1.95-bookworm
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
# For `slipway --version`, since the context has no .git.
ARG SLIPWAY_COMMIT
RUN cargo build --release --locked --package slipway

# Debian has neither program. conda-forge's builds are static, so each can be copied alone.
FROM ${MICROMAMBA_IMAGE} AS tools
RUN micromamba create --yes --quiet --override-channels --channel conda-forge --prefix /tmp/tools \
    kubernetes-helm=4.2.0 kustomize=5.8.1

FROM ${BASE_IMAGE}
# OpenShift picks a user of its own, in group 0. So that group has the home folder, and libnss-unknown
# gives the user a name, without which ssh does not start.
RUN groupadd --gid 65532 slipway \
    && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /home/slipway slipway \
    && install -d -o 65532 -g 0 -m 770 /home/slipway \
    && apt-get update \
    && apt-get install --yes --no-install-recommends \
       ca-certificates git libnss-unknown openssh-client \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*
COPY --from=tools --chown=0:0 /tmp/tools/bin/helm /tmp/tools/bin/kustomize /usr/local/bin/
COPY --from=build /source/target/release/slipway /usr/local/bin/
# A user that /etc/passwd lacks would have / for its home.
ENV HOME=/home/slipway
# A number, or the kubelet could not tell that it is not root.
USER 65532:65532
ENTRYPOINT ["slipway"]
CMD ["worker"]
