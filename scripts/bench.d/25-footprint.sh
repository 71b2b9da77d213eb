# shellcheck shell=bash
# Memory, allocations and system calls, and the speed where the kernel refuses direct placement.
# shellcheck disable=SC2016 # $PORT belongs to the shell that `pair` starts.
. scripts/lib/measure.sh

footprint() { softib run -- "$(compiled scripts/lib/footprint.c -pthread -libverbs)" "$@"; }

allocations() {
    cc -O1 -rdynamic -o "$BENCH_TMP/counted" scripts/lib/footprint.c -pthread -libverbs >&2 &&
        softib run -- "$BENCH_TMP/counted" allocations
}

# Those of the client's polling thread, start-up included, for each thousand round trips.
system_calls() {
    local line='ib_send_lat -F -s 8 -n 500000 -p $PORT'
    $launcher pair "$line" "strace -c -o $BENCH_TMP/calls $line 127.0.0.1" >&2 &&
        awk 'END { print $4 / 500 }' "$BENCH_TMP/calls"
}

confined() {
    launcher="softib run -- $(compiled crates/softib-cli/tests/stock/c/refuse_process_vm.c)" "$@"
}

row device-memory KiB '<= 1' 'Growth on opening a device' 'footprint device' 'the budget' 'echo 10240'
row qp-memory B '<= 1' 'An idle QP with its queues' 'footprint queue-pair' 'the budget' 'echo 4096'
row shared-memory KiB '' \
    'Shared memory, 64 processes with 2 peers each' 'footprint shared 2' \
    'with 63 peers each' 'footprint shared 63'
row bulk-memory MiB '<= 5' \
    'Memory of 64 processes, bulk data between all' 'footprint bulk 64' \
    'the same for 16' 'footprint bulk 16'
row bulk-time s '' \
    'Time of 64 processes, bulk data between all' 'seconds footprint bulk 64' \
    'the same for 16, with a seventeenth of the data' 'seconds footprint bulk 16'
row allocations calls '' 'Allocations in 100,000 messages' allocations 'one a message' 'echo 100000'
row system-calls calls '' 'System calls in 1,000 round trips' system_calls 'one a round trip' 'echo 1000'

row confined-write-lat us '<= 1' \
    'ib_write_lat, 8 B, process_vm_* refused' 'confined perftest_column 5 ib_write_lat -s 8 -n 10000' \
    'qperf tcp_lat' tcp_microseconds
row confined-read-lat us '' \
    'ib_read_lat, 8 B, process_vm_* refused' 'confined perftest_column 5 ib_read_lat -s 8 -n 10000' \
    'allowed' 'perftest_column 5 ib_read_lat -s 8 -n 10000'
row confined-write-bw MiB/s '' \
    'ib_write_bw, 64 KiB, process_vm_* refused' 'confined perftest_column 4 ib_write_bw -N -s 65536 -n 50000' \
    'allowed' 'perftest_column 4 ib_write_bw -N -s 65536 -n 50000'
