# shellcheck shell=bash
# Installs what `scripts/test projects` runs. It builds on install.sh.

# into_cache DIRECTORY COMMAND...: has COMMAND fill DIRECTORY in the cache, which it finds in $prefix, unless that was done.
into_cache() (
    set -o pipefail
    prefix=$SOFTIB_TEST_CACHE/$1
    shift
    make_cache || exit
    [[ $(cat "$prefix/.installed" 2>/dev/null) == "$*" ]] && exit
    echo "Installing $prefix" >&2
    umask 022
    rm -rf "$prefix" && mkdir "$prefix" && cd "$prefix" || exit
    if "$@" >&2; then
        echo "$*" >.installed
    else
        rm -rf "$prefix"
        exit 1
    fi
)

# Their dependencies are for GPUs and for other parts of the projects.
from_pypi() {
    install_packages python3-venv && /usr/bin/python3 -m venv . && bin/pip install -q --no-deps "$@"
}

# Unpacking starts no service and makes no user.
from_debian() {
    as_root apt-get -qq update && apt-get -qq -o APT::Sandbox::User=root download "$@" || return
    local package
    for package in *.deb; do
        dpkg-deb --extract "$package" . && rm "$package" || return
    done
}

# from_crates_io CRATE VERSION: builds its own tests into tests/, and its examples into examples/.
from_crates_io() {
    install_packages libclang-dev libnl-3-dev libnl-route-3-dev pkg-config jq || return
    cargo new -q --vcs none --name fetch build && mkdir tests examples && cd build &&
        cargo add -q "$1@=$2" && cargo vendor -q >/dev/null && mv "vendor/$1" ../source && cd ../source || return
    local kind name program
    CARGO_TARGET_DIR=../build/target CARGO_PROFILE_DEV_DEBUG=0 cargo build --locked --tests --examples --message-format json-render-diagnostics |
        jq -r 'select(.executable) | [if .profile.test then "tests" else "examples" end, .target.name, .executable] | @tsv' |
        while IFS=$'\t' read -r kind name program; do cp "$program" "../$kind/$name" || exit; done || return
    cd .. && rm -rf build source
}

install_projects() {
    local transports=(rdma-core=65 ucx=1.22 libfabric=2)
    install_from_conda openmpi mpirun openmpi=5 "${transports[@]}"
    install_from_conda mpich mpirun mpich=5 "${transports[@]}"
    into_cache impi from_pypi impi-rt==2021.18.1 impi-devel==2021.18.1
    into_cache mooncake from_pypi mooncake-transfer-engine-non-cuda==0.3.13.post1
    into_cache nixl from_pypi nixl-cu12==1.5.2 numpy
    into_cache sideway from_crates_io sideway 0.4.3
    into_cache ibverbs from_crates_io ibverbs 0.9.2
    into_cache slurm from_debian slurmctld slurmd slurm-client slurm-wlm-basic-plugins
}
