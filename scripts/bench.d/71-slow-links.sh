# shellcheck shell=bash
# Whether a throttled link carries its bandwidth, and shares it.
# shellcheck disable=SC2016 # $PORT belongs to the shell that `pair` starts.
. scripts/lib/measure.sh

# throttled_writes LINK MEGABITS NODE...: each node writes to node a at once. Prints the MiB/s of each.
throttled_writes() {
    softib run --nodes a,b,c,d,e --link "$1" --fault "throttle a to=$2Mb/s" -- bash -c '
        line="ib_write_bw -F -N -m 4096 -s 65536 -D 6 -p \$PORT"
        for node; do pair "$line" "softib run --node $node -- $line 127.0.1.1" & done
        wait' - "${@:3}" | perftest_result 4
}

# payload_rate LINK MEGABITS: the MiB/s that are left for payloads of 4096 bytes.
payload_rate() {
    awk -v link="$1" -v bits="$2e6" 'BEGIN { print bits / 8 / 2^20 * 4096 / (4096 + (link == "roce" ? 62 : 26)) }'
}

# Of four senders into one port, the one that is farthest from a quarter.
incast() {
    throttled_writes "$1" 1000 b c d e | awk -v fair="$(payload_rate "$1" 250)" '
        ($1 - fair)^2 >= worst { worst = ($1 - fair)^2; rate = $1 }
        END { if (NR == 4) print rate }'
}

for link in ib roce; do
    for megabits in 100 1000 10000; do
        row "throttle-$link-$megabits" MiB/s '~ 5' \
            "ib_write_bw, 64 KiB, --link $link, at $megabits Mb/s" "throttled_writes $link $megabits b" \
            'that, less headers' "payload_rate $link $megabits"
    done
    row "incast-$link" MiB/s '~ 10' \
        "The least fair of four ib_write_bw into 1 Gb/s, --link $link" "incast $link" \
        'a quarter, less headers' "payload_rate $link 250"
done
