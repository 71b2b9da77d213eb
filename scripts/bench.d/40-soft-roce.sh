# shellcheck shell=bash
# softib beside Linux's Soft-RoCE, both inside one guest with two cores. These rows need root.
. scripts/lib/measure.sh

# The first sample of a row boots the guest, which takes all the samples of both sides in turn.
# in_guest softib|rxe FUNCTION ARGUMENTS...
in_guest() {
    local samples=$BENCH_TMP/guest-${*:2}
    [[ -e $samples ]] || LINUX_PEER_CPUS=2 scripts/linux-peer --timeout 1500 --guest "
        . scripts/lib/measure.sh
        export TMPDIR=/run
        for ((run = 0; run < $RUNS; run++)); do
            echo softib \$(${*:2})
            echo rxe \$(launcher= address=\$GUEST4 ${*:2})
        done" >"$samples" || return
    grep -vE '^guest: (softib|rxe) ' "$samples" >&2
    awk -v side="$1" -v run="$RUN" '$2 == side && ++seen == run { print $3 }' "$samples"
}

guest_row() { row "$1" "$2" "$3" "$4, in the guest" "in_guest softib $5" Soft-RoCE "in_guest rxe $5"; }

guest_row guest-send-lat us '<= 0.2' 'ib_send_lat, 8 B' 'perftest_column 5 ib_send_lat -s 8 -n 3000'
guest_row guest-write-bw MiB/s '>= 5' 'ib_write_bw, 64 KiB' 'perftest_column 4 ib_write_bw -N -s 65536 -n 1000'
guest_row guest-connect us '<= 0.5' 'cmtime, per connection, at 100' 'cmtime_microseconds 100'
guest_row guest-connect-1 us '' 'cmtime, one connection' 'cmtime_microseconds 1'
guest_row guest-connect-1000 us '' 'cmtime, per connection, at 1,000' 'cmtime_microseconds 1000'
