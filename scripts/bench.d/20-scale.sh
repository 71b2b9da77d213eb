# shellcheck shell=bash
# How costs grow with connections and queue pairs, and what a run costs to start.
. scripts/lib/measure.sh

start_milliseconds() {
    local count=50 total
    total=$(seconds repeat $count "$@") && awk "BEGIN { print $total * 1000 / $count }"
}

repeat() {
    local i
    for ((i = 0; i < $1; i++)); do "${@:2}" || return; done
}

many_connections() { launcher='softib run --backlog 8192 --' cmtime_microseconds "$1"; }

connections_program() { compiled scripts/lib/connections.c -lrdmacm -libverbs; }
rdma_connections() { softib run -- "$(connections_program)" rdma 10000; }
tcp_connections() { "$(connections_program)" tcp 10000; }

row connect us '<= 1.5' \
    'Connect, accept and disconnect' rdma_connections 'the same over loopback TCP' tcp_connections
row connections us '<= 1.3' \
    'cmtime, per connection, at 5,000' 'many_connections 5000' \
    'the same at 500' 'many_connections 500'
row many-qps MiB/s '>= 0.7' \
    'ib_write_bw, 4 KiB, 1,000 QPs' 'perftest_column 4 ib_write_bw -N -s 4096 -q 1000 -n 500' \
    'the same on one QP' 'perftest_column 4 ib_write_bw -N -s 4096 -n 500000'
# Debian's own python3: one found on the PATH may be a much slower shim.
row start-up ms '<= 1' \
    'softib run -- true' 'start_milliseconds softib run -- true' \
    'python3 -c pass' 'start_milliseconds /usr/bin/python3 -c pass'
