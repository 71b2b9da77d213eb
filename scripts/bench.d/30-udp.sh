# shellcheck shell=bash
# RoCEv2 between two network namespaces. These rows need root.
# shellcheck disable=SC2016 # $PORT belongs to the shell that `pair` starts.
. scripts/lib/measure.sh

lan=softib-bench-$$

# on_lan LOSS COMMAND...: LOSS is a percentage, or `none` to leave segmentation offload on.
on_lan() (
    lan up $lan 2 4200 || exit
    trap 'lan down $lan' EXIT
    [[ $1 == none ]] || lan lose $lan "$1" || exit
    "${@:2}"
)

udp_perftest_column() {
    local line="softib run --udp eth0 -- ${*:2}"' -F -p $PORT'
    ip netns exec "$lan-1" pair "$line" "ip netns exec $lan-2 $line 203.0.113.1" | perftest_result "$1"
}

# bare_udp send|write
bare_udp() {
    local program=$BENCH_TMP/udp-stream
    [[ -x $program ]] || cc -O2 -o "$program" scripts/lib/udp-stream.c || return
    ip netns exec "$lan-1" taskset -c 0 "$program" receive 203.0.113.1 &
    ip netns exec "$lan-2" taskset -c 1 "$program" "$1" 203.0.113.1 && wait $!
}

row udp-write-bw MiB/s '>= 0.7' \
    'ib_write_bw, 64 KiB, over UDP' 'on_lan none udp_perftest_column 4 ib_write_bw -N -s 65536 -n 20000' \
    'bare segmented UDP' 'on_lan none bare_udp send'
row udp-write-bound MiB/s '' \
    'Bare UDP in the packets of those writes' 'on_lan none bare_udp write' \
    'bare segmented UDP' 'on_lan none bare_udp send'
for verb in write read; do
    row "udp-$verb-loss" MiB/s '>= 0.25' \
        "ib_${verb}_bw, 64 KiB, 1% loss each way" "on_lan 1 udp_perftest_column 4 ib_${verb}_bw -N -s 65536 -n 5000" \
        'the same path without loss' "on_lan 0 udp_perftest_column 4 ib_${verb}_bw -N -s 65536 -n 5000"
done
