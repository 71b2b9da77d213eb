# shellcheck shell=bash
# Verbs between two processes, beside UCX's shared memory and TCP over loopback.
# shellcheck disable=SC2016 # $PORT belongs to the shell that `pair` starts.
. scripts/lib/measure.sh

# ucx latency|bandwidth|rate OPTIONS...: typical microseconds, MiB/s or millions of messages a second.
ucx() {
    local line="ucx_perftest ${*:2}"' -f -p $PORT'
    UCX_TLS=sm,self pair "$line" "$line 127.0.0.1" | awk -v want="$1" '
        NF >= 8 && $NF ~ /^[0-9.]+$/ { latency = $(NF - 6); bandwidth = $(NF - 2); rate = $NF / 1e6 }
        END { print want == "latency" ? latency : want == "rate" ? rate : bandwidth }'
}

tcp_microseconds() {
    pair 'qperf -lp $PORT' 'qperf -lp $PORT -t 1 -m 8 -uu 127.0.0.1 tcp_lat quit' |
        awk '$1 == "latency" { print $3 / 1000 }'
}

placed_row send-lat us '<= 1.2' \
    'ib_send_lat, 8 B' 'perftest_column 5 ib_send_lat -s 8 -n 200000' \
    'UCX tag_lat' 'ucx latency -t tag_lat -s 8 -n 200000'
placed_row send-rate M/s '>= 1' \
    'ib_send_bw, 8 B' 'perftest_column 5 ib_send_bw -N -s 8 -n 2000000' \
    'UCX tag_bw' 'ucx rate -t tag_bw -s 8 -n 2000000'

for verb in send write read; do
    placed_row "$verb-bw-64k" MiB/s '>= 1.3' \
        "ib_${verb}_bw, 64 KiB" "perftest_column 4 ib_${verb}_bw -N -s 65536 -n 50000" \
        'UCX tag_bw' 'ucx bandwidth -t tag_bw -s 65536 -n 50000 -w 1000'
    placed_row "$verb-bw-1m" MiB/s '>= 1.3' \
        "ib_${verb}_bw, 1 MiB" "perftest_column 4 ib_${verb}_bw -N -s 1048576 -n 3000" \
        'UCX tag_bw' 'ucx bandwidth -t tag_bw -s 1048576 -n 3000 -w 100'
done

for verb in write read; do
    row "$verb-lat" us '<= 0.25' \
        "ib_${verb}_lat, 8 B" "perftest_column 5 ib_${verb}_lat -s 8 -n 50000" \
        'qperf tcp_lat' tcp_microseconds
done

row one-core-lat us '<= 1' \
    'ib_send_lat, both ends on one core' 'CLIENT_CPU=0 perftest_column 5 ib_send_lat -s 8 -n 20000' \
    'qperf tcp_lat on one core' 'CLIENT_CPU=0 tcp_microseconds'
