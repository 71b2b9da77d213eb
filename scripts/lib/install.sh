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

# Newer than Debian's, and built with an RPATH.
install_conda_programs() {
    local conda
    make_cache || return
    [[ -x $SOFTIB_TEST_CACHE/conda/bin/ucx_perftest ]] && return
    if ! conda=$(command -v micromamba mamba conda | head -n 1) && [[ -z $conda ]]; then
        echo "rdma-core 65 and UCX 1.22 come from conda-forge: install micromamba first." >&2
        return 1
    fi
    (umask 022 && "$conda" create -qy -p "$SOFTIB_TEST_CACHE/conda" \
        --override-channels -c conda-forge rdma-core=65 ucx=1.22 >&2)
}

# Builds the softib command for release and puts it first on the PATH.
build_softib() {
    install_rust && cargo build --release --locked -p softib-cli || return
    PATH=$(realpath "${CARGO_TARGET_DIR:-target}")/release:$PATH
}

install_test_packages() {
    local packages
    read -rd '' -a packages < <(grep -v '^#' scripts/lib/packages.txt)
    install_packages "${packages[@]}"
}
