# shellcheck shell=bash
# What programs pay for diagnosis and fault rules while neither touches their data.
. scripts/lib/measure.sh

watched() {
    local launcher="softib run --explain --topology $BENCH_TMP/idle-rules.toml --"
    printf 'version = 1\nfaults = ["drop cm.lap", "fail ibv_resize_cq"]\nnode = [{ name = "a" }]\n' \
        >"$BENCH_TMP/idle-rules.toml"
    perftest_column "$@"
}

row idle-faults us '<= 1.05' \
    'ib_send_lat, with --explain and rules that match no data' 'watched 5 ib_send_lat -s 8 -n 200000' \
    'the same without' 'launcher="softib run --nodes a --" perftest_column 5 ib_send_lat -s 8 -n 200000'
