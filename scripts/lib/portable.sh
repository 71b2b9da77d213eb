# shellcheck shell=bash
# The build that users get, and the tests of its packages. Needs install.sh.

OLDEST_GLIBC=2.28
PORTABLE=$(realpath -m "${CARGO_TARGET_DIR:-target}/portable/release/softib")
SOFTIB_SYSROOT=$SOFTIB_TEST_CACHE/glibc-$OLDEST_GLIBC/$(uname -m)-conda-linux-gnu/sysroot

install_oldest_glibc() {
    local platform
    platform=$(uname -m)
    install_from_conda "glibc-$OLDEST_GLIBC" "../$platform-conda-linux-gnu/sysroot/usr/bin/getconf" \
        "sysroot_linux-${platform#x86_}=$OLDEST_GLIBC"
}

# Builds $PORTABLE. Empty flags override this machine's, such as target-cpu=native.
build_portable() {
    install_rust && install_oldest_glibc || return
    local host
    host=$(rustc --print host-tuple | tr a-z- A-Z_)
    env CARGO_ENCODED_RUSTFLAGS= SOFTIB_SYSROOT="$SOFTIB_SYSROOT" "CARGO_TARGET_${host}_LINKER=$PWD/scripts/lib/sysroot-cc" \
        cargo build --release --locked -p softib-cli --target-dir "${PORTABLE%/release/softib}"
}

# Runs python/tests against the packages in target/dist. They import softib from the installed wheel.
test_packages() (
    local dist venv
    dist=$(realpath "${CARGO_TARGET_DIR:-target}/dist") && venv=$(mktemp -d) || exit
    trap 'rm -rf "$venv"' EXIT
    umask 022
    chmod 755 "$venv"
    # Debian's rping races at exit.
    PATH=$SOFTIB_TEST_CACHE/conda/bin:$PATH
    # Debian's pip and pytest serve it.
    /usr/bin/python3 -m venv --without-pip --system-site-packages "$venv" &&
        "$venv/bin/python" -m pip install --quiet --no-index "$dist"/softib-*.whl &&
        SOFTIB_DIST=$dist SOFTIB_SYSROOT=$SOFTIB_SYSROOT "$venv/bin/python" -I -B -m pytest -p no:cacheprovider python/tests
)
