# shellcheck shell=bash
# Runs stock tests with softib, and the preload library inside it, built with AddressSanitizer.
#
# The runtime is gcc's, since it is a shared library, which programs that were built without it can load too.

ASAN_TESTS=(acceptance:: bytes:: failures:: identity:: ports:: rdma_cm:: xrc::)

# Prints the binary's path.
build_with_asan() {
    local host directory=${CARGO_TARGET_DIR:-target}/asan
    host=$(rustc --print host-tuple)
    RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=address -Zexternal-clangrt -Cforce-frame-pointers=yes -lasan" \
        cargo build --locked -p softib-cli --target "$host" --target-dir "$directory" \
        --features softib-preload/address-sanitizer --config 'profile.dev.package.softib-preload.strip="none"' &&
        realpath "$directory/$host/debug/softib"
}

# wrap_in_asan BINARY DIRECTORY: makes DIRECTORY/softib, all of whose processes report to DIRECTORY/reports.
wrap_in_asan() {
    install -D "$1" "$2/built/softib" && install -dm 1777 "$2/reports" || return
    # Every library's _init calls our __gmon_start__, so the runtime must start before any of them.
    # The option log_path would call our mkdir too soon.
    cc -x c - -shared -fPIC -nostartfiles -Wl,-z,initfirst -o "$2/built/start.so" <<START || return
void __asan_init(void), __sanitizer_set_report_path(const char *);
__attribute__((constructor)) static void start(void) { __asan_init(); __sanitizer_set_report_path("$2/reports/asan"); }
START
    # `ip route` copies a string onto itself.
    install -m 644 /dev/stdin "$2/built/suppressions" <<<interceptor_name:strncpy || return
    # Stock programs leak, and perftest writes to buffers that softib has poisoned.
    # The runtime must precede libc, or it would not be the heap.
    install /dev/stdin "$2/softib" <<WRAPPER
#!/bin/sh
export LD_PRELOAD="$(cc -print-file-name=libasan.so):$2/built/start.so"
export ASAN_OPTIONS="detect_leaks=0:allow_user_poisoning=0:allocator_may_return_null=1:suppressions=$2/built/suppressions"
exec "$2/built/softib" "\$@"
WRAPPER
}

# under_asan COMMAND...: runs COMMAND on those tests, with that build as $SOFTIB.
# Any report fails it, even from a process that no test waits for.
under_asan() (
    local binary work status=0
    binary=$(build_with_asan) && work=$(mktemp -d) || exit
    trap 'rm -rf "$work"' EXIT
    chmod 755 "$work"
    wrap_in_asan "$binary" "$work" && cc -g -o "$work/planted" scripts/lib/planted-for-asan.c -libverbs || exit
    "$work/softib" run -- "$work/planted"
    if ! grep -qs 'SUMMARY: AddressSanitizer: heap-use-after-free .*softib.preload' "$work"/reports/*; then
        cat "$work"/reports/*
        echo "AddressSanitizer did not see the library use a freed block of its own heap" >&2
        exit 1
    fi
    rm "$work"/reports/*
    SOFTIB=$work/softib "$@" "${ASAN_TESTS[@]}" || status=1
    ! grep -rh '' "$work/reports" || status=1
    exit $status
)
