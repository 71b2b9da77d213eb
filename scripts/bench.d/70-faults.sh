# shellcheck shell=bash
# What programs pay for diagnosis, fault rules and captures.
# shellcheck disable=SC2016 # $BENCH_TMP is set later.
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

# write_bw_under OPTIONS...: MiB/s on the first of three nodes.
write_bw_under() {
    launcher="softib run --nodes a,b,c $* --" perftest_column 4 ib_write_bw -N -s 65536 -n 50000
}

# write_bw_under_rule RULE OPTIONS...
# The launcher is split into words, so the rule goes in a file.
write_bw_under_rule() {
    printf 'version = 1\nfaults = ["%s"]\nnode = [{ name = "a" }, { name = "b" }, { name = "c" }]\n' "$1" \
        >"$BENCH_TMP/rule.toml"
    launcher="softib run --topology $BENCH_TMP/rule.toml --" perftest_column 4 ib_write_bw -N -s 65536 -n 50000 "${@:2}"
}

placed_row rule-elsewhere-bw MiB/s '>= 0.95' \
    'ib_write_bw, 64 KiB, under a rule that names other nodes' 'write_bw_under_rule "drop data from=b to=c"' \
    'no rule' write_bw_under
placed_row rule-drop-bw MiB/s '>= 0.5' \
    'ib_write_bw, 64 KiB, under drop data rate=0.1%' 'write_bw_under_rule "drop data rate=0.1%"' \
    'no rule' write_bw_under
placed_row rule-drop-1ms-bw MiB/s '' \
    'The same with an ack timeout of 1 ms' 'write_bw_under_rule "drop data rate=0.1%" -u 8' \
    'no rule' write_bw_under
placed_row capture-bw MiB/s '>= 0.5' \
    'ib_write_bw, 64 KiB, captured at a snap length of 128' \
    'write_bw_under --capture "$BENCH_TMP/bw.pcapng" --snap-length 128' \
    'no capture' write_bw_under
