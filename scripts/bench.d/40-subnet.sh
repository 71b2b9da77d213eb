# shellcheck shell=bash
# Large subnets: how long OpenSM takes to bring one up, and what an idle host costs.
# shellcheck disable=SC2016 # $PPID belongs to the shell under `softib run`.

fat_tree() { printf 'version = 1\n[fat_tree]\nhosts = %s\nports = 36\n' "$1" >"$BENCH_TMP/tree-$1.toml"; }

# Both simulators load this file. It is discovered before any manager ran, so it has no LIDs.
subnet_file() {
    [[ -s $BENCH_TMP/tree.net ]] && return
    fat_tree 648
    softib run --topology "$BENCH_TMP/tree-648.toml" --sm none -- ibnetdiscover >"$BENCH_TMP/tree.net"
}

# opensm_seconds ENGINE LAUNCHER...
# From the first line of OpenSM's log to SUBNET UP, which leaves out its wait for threads at exit.
opensm_seconds() {
    local scratch
    scratch=$(mktemp -d -p "$BENCH_TMP")
    (cd "$scratch" && OSM_CACHE_DIR=. OSM_TMP_DIR=. "${@:2}" opensm --once -R "$1" -f "$scratch/log" >&2) || return
    grep -q "$1 tables configured on all switches" "$scratch/log" || return
    awk -F '[ :]+' '{ time = $3 * 3600 + $4 * 60 + $5 + $6 / 1e6 } NR == 1 { start = time }
        /SUBNET UP/ { print (time - start + 86400) % 86400; exit }' "$scratch/log"
}

subnet_up_on_softib() {
    subnet_file && opensm_seconds "$1" softib run --topology "$BENCH_TMP/tree.net" --sm none --node node1 --
}

subnet_up_on_ibsim() {
    subnet_file || return
    local log=$BENCH_TMP/ibsim.log ibsim status host
    host=$(awk '/^Ca.*"node1 softib0"/ { gsub(/"/, "", $3); print $3 }' "$BENCH_TMP/tree.net")
    export IBSIM_SOCKNAME=softib-bench-$$
    : >"$log"
    stdbuf -oL ibsim --start --no-console "$BENCH_TMP/tree.net" >"$log" 2>&1 &
    ibsim=$!
    until grep -q 'simulator ready' "$log"; do kill -0 $ibsim && sleep 0.05 || return; done
    opensm_seconds "$1" env SIM_HOST="$host" LD_PRELOAD="$(dpkg -L libumad2sim0 | grep '\.so$')"
    status=$?
    kill $ibsim
    return $status
}

peak_kibibytes() {
    fat_tree "$1"
    softib run --topology "$BENCH_TMP/tree-$1.toml" -- sh -c 'grep VmHWM /proc/$PPID/status' | awk '{ print $2 }'
}

kibibytes_per_host() {
    local one many
    one=$(peak_kibibytes 1) && many=$(peak_kibibytes 10000) && awk "BEGIN { print ($many - $one) / 9999 }"
}

load_seconds() { fat_tree "$1" && seconds softib run --topology "$BENCH_TMP/tree-$1.toml" -- true; }

for engine in minhop ftree; do
    row "subnet-up-$engine" s '<= 1' \
        "OpenSM to SUBNET UP, 648 hosts, $engine" "subnet_up_on_softib $engine" \
        'the same on ibsim' "subnet_up_on_ibsim $engine"
done
row subnet-memory KiB '<= 1' 'peak memory per idle host, of 10,000' kibibytes_per_host 'the budget' 'echo 20'
row subnet-load s '<= 20' 'loading and routing 10,000 hosts' 'load_seconds 10000' 'the same for 648' 'load_seconds 648'
