# shellcheck shell=bash
# Reading a capture of 1 GB beside tshark, and whether memory grows with the file.
. scripts/lib/measure.sh

# Prints the name of a capture of this many megabytes of RoCEv2 writes at MTU 1024.
capture_of() {
    local file=$BENCH_TMP/$1.pcapng
    [[ -e $file ]] || launcher="softib run --link roce --capture $file --" \
        perftest_column 4 ib_write_bw -N -m 1024 -s 16384 -n $(($1 * 60)) >&2
    echo "$file"
}

# read_capture FORMAT MEGABYTES COMMAND...: what GNU time says of the command, given the capture.
read_capture() {
    local file
    file=$(capture_of "$2") &&
        /usr/bin/time -o "$BENCH_TMP/time" -f "$1" "${@:3}" "$file" >/dev/null && cat "$BENCH_TMP/time"
}

row decode s '<= 0.1' \
    'softib decode, 1 GB' 'read_capture %e 1000 softib decode' \
    'tshark -n -r' 'read_capture %e 1000 tshark -n -r'
row decode-memory KiB '<= 1.1' \
    'softib decode, peak memory at 1 GB' 'read_capture %M 1000 softib decode' \
    'the same at 10 MB' 'read_capture %M 10 softib decode'
