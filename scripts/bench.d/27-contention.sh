# shellcheck shell=bash
# Threads that share an adapter, and processes that share a core.

contention() { softib run -- "$(compiled scripts/lib/contention.c -pthread -libverbs)" "$@"; }

row threads M/s '>= 1.7' \
    'Two threads, each sending between queue pairs of its own' 'contention threads 2' \
    'one thread' 'contention threads 1'
row busy-core k/s '>= 0.5' \
    'Polling round trips, on one core with a busy process' 'contention verbs' \
    'a socket pair there' 'contention socket'
