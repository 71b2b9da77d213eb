#!/bin/bash
# One side of the recordings; needs ./scene. Leaves one pcap per scenario in $XCHG.
#   linux-peer --timeout 900 --guest 'record.sh server' --guest2 'record.sh client' --host 'record.sh tap'
# shellcheck disable=SC2086 # A command is split into its words on purpose.
role=$1; shift; only=" $* "
# scenario NAME SERVER_COMMAND CLIENT_COMMAND [NFT_MATCH_TO_DROP_ON_THE_BRIDGE]
scenario() {
    [[ $only == "  " || $only == *" $1 "* ]] || return 0
    case $role in
    tap)
        [[ -z ${4:-} ]] || nft "add table bridge loss; add chain bridge loss c { type filter hook forward priority 0; };
            add rule bridge loss c udp dport 4791 $4 drop"
        tcpdump -i br0 -U --immediate-mode -s 2000 -B 8192 -w - 'udp port 4791 or (vlan and udp port 4791)' >"$XCHG/$1.pcap" 2>/dev/null &
        sleep 1; post "$1.tap"; await "$1.client" 200; await "$1.server" 40; sleep 0.5
        kill $!; wait $!
        [[ -z ${4:-} ]] || nft delete table bridge loss ;;
    server) await "$1.tap" 200; echo "== $1"; timeout 40 $2 & sleep 2; post "$1.up"; wait $!; echo "exit $?"; post "$1.server" ;;
    client) await "$1.up" 200; echo "== $1"; timeout 150 $3; echo "exit $?"; post "$1.client" ;;
    esac
}
scene() { scenario "$1" "./scene $2 server $GUEST4 7471" "./scene $2 client $GUEST4 7471" "${3:-}"; }
if [[ $role != tap ]]; then
    ip link add link eth0 name eth0.100 up type vlan id 100
    ip addr add "198.51.100.$([[ $role == server ]] && echo 2 || echo 3)/24" dev eth0.100
    timeout 1 rping -s; timeout 1 udaddy >/dev/null # warm the page cache
fi
for v in "ipv4 $GUEST4" "ipv6 $GUEST6" "vlan 198.51.100.2"; do
    scenario "rping-${v% *}" "rping -s -a ${v#* } -C 2" "rping -c -a ${v#* } -C 2 -V"
done
scenario cm-rej-no-listener true "./scene none client $GUEST4 7471"
scene cm-rej-consumer reject
scenario udaddy "udaddy -b $GUEST4 -C 2" "udaddy -s $GUEST4 -C 2"
scene cm-mra slow
scene rc-multi-packet multi
scene rc-atomic atomic
scene uc uc
scene rc-rnr-nak rnr
scene rc-sequence-nak write '@th,64,8 0x07 numgen inc mod 1000 == 1'
scene rc-read-response-lost read '@th,64,8 0x0e numgen inc mod 1000 == 1'
scene rc-access-nak access
scenario cm-req-silent-peer true "./scene none client $GUEST4 7471" "ip daddr $GUEST4"
