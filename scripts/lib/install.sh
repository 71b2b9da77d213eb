# shellcheck shell=bash
# Installs what is missing. Each function returns non-zero, having said why, if it cannot.

# Outside the checkout, which the unprivileged user of the tests may not be able to reach.
export SOFTIB_TEST_CACHE=${SOFTIB_TEST_CACHE:-/var/tmp/softib-test-$EUID}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_packages() {
    local package missing=()
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu. Install the equivalents of: $*" >&2
        return 1
    fi
    for package; do
        dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}" >&2
    as_root apt-get -qq update &&
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get -qq install --no-install-recommends "${missing[@]}" </dev/null >&2
}

has_rust() {
    local version
    version=$(rustc --version 2>/dev/null | cut -d' ' -f2)
    [[ -n $version ]] && printf '%s\n' "$1" "$version" | sort -CV
}

install_rust() {
    local needed
    needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    command -v cc >/dev/null || install_packages gcc libc6-dev || return
    has_rust "$needed" && return
    PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    has_rust "$needed" && return
    if ! command -v rustup >/dev/null; then
        echo "Installing rustup, since there is no Rust $needed or later" >&2
        install_packages curl ca-certificates &&
            curl --proto '=https' -sSf https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --default-toolchain none || return
    fi
    rustup toolchain install "$needed" --profile minimal -c clippy -c rustfmt &&
        export RUSTUP_TOOLCHAIN=$needed
}

make_cache() {
    [[ -d $SOFTIB_TEST_CACHE ]] || mkdir -m 755 "$SOFTIB_TEST_CACHE" || return
    [[ -O $SOFTIB_TEST_CACHE && ! -L $SOFTIB_TEST_CACHE ]] && return
    echo "$SOFTIB_TEST_CACHE is not ours. Set SOFTIB_TEST_CACHE to another directory." >&2
    return 1
}

# install_from_conda DIRECTORY PROGRAM PACKAGE...: makes DIRECTORY in the cache, unless PROGRAM is there.
install_from_conda() {
    local conda prefix=$SOFTIB_TEST_CACHE/$1 program=$2
    shift 2
    make_cache || return
    [[ -x $prefix/bin/$program ]] && return
    if ! conda=$(command -v micromamba mamba conda | head -n 1) && [[ -z $conda ]]; then
        echo "These come from conda-forge, so install micromamba first: $*" >&2
        return 1
    fi
    (umask 022 && "$conda" create -qy -p "$prefix" --override-channels -c conda-forge "$@" >&2)
}

# Newer than Debian's, and built with an RPATH.
install_conda_programs() {
    install_from_conda conda ucx_perftest rdma-core=65 ucx=1.22
}

# Those that Debian 12 lacks. They go last on the PATH, since ruff brings a Python of its own.
install_linters() {
    install_from_conda linters actionlint actionlint=1.7 ruff=0.16 || return
    PATH=$PATH:$SOFTIB_TEST_CACHE/linters/bin
}

# extract_from_package PACKAGE PATH: puts that one file in the cache.
extract_from_package() (
    set -o pipefail
    make_cache && cd "$SOFTIB_TEST_CACHE" || exit
    [[ -s ${2##*/} ]] && exit
    umask 022
    apt-get -qq -o APT::Sandbox::User=root download "$1" &&
        dpkg-deb --fsys-tarfile "$1"_*.deb | tar -x --transform 's|.*/||' ".$2" &&
        rm "$1"_*.deb
)

# Podman's default profile. Installing its package would bring in a container engine's networking.
install_seccomp_profile() {
    extract_from_package golang-github-containers-common /usr/share/containers/seccomp.json
}

# Installing its package would start a service.
install_node_exporter() {
    extract_from_package prometheus-node-exporter /usr/bin/prometheus-node-exporter
}

# Builds the softib command for release and puts it first on the PATH.
build_softib() {
    install_rust && cargo build --release --locked -p softib-cli || return
    PATH=$(realpath "${CARGO_TARGET_DIR:-target}")/release:$PATH
}

install_test_packages() {
    local packages
    mapfile -t packages < <(grep -v '^#' scripts/lib/packages.txt | xargs -n 1)
    install_packages "${packages[@]}"
}
