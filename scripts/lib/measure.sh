# shellcheck shell=bash
# Runs a stock benchmark and prints its one figure. $launcher goes before the pair of programs.
# shellcheck disable=SC2016 # $PORT belongs to the shell that `pair` starts.

launcher='softib run --'

# perftest_column COLUMN COMMAND...
# Latency tests have the typical microseconds in column 5. Bandwidth tests have MiB/s in column 4,
# and millions of messages a second in column 5.
perftest_column() {
    local line="${*:2}"' -F -p $PORT'
    $launcher pair "$line" "$line ${address:-127.0.0.1}" | perftest_result "$1"
}
perftest_result() { awk -v column="$1" '$1 ~ /^[0-9]+$/ && NF >= 5 { print $column }'; }

# Microseconds for all the steps of one connection. cmtime exits with 0 even when connections fail.
cmtime_microseconds() {
    local line="cmtime -c $1"' -p $PORT'
    ulimit -n "$(ulimit -Hn)"
    $launcher pair "$line" "$line -s ${address:-127.0.0.1} 2>&1" | awk -F: '
        tolower($0) ~ /error|fail/ { print > "/dev/stderr"; failed = 1 }
        NF == 2 && split($2, figures, " ") == 4 { total += figures[1] }
        END { if (failed || !total) exit 1; print total * 1000 / '"$1"' }'
}
