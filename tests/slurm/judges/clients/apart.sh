#!/bin/bash
# Runs a command as on a machine of its own, which is plugged into the lab's bridge `hub`. The lab's nodes share
# their interfaces and processes, and Ray finds its head by the one and stops all of the other that look like Ray's.
set -e
exec 9< /proc/self/ns/net
exec unshare --net --pid --mount-proc --kill-child bash -ec '
    node=$SLURMD_NODENAME
    sed "/ n[0-9]/s/127.0.0/10.77.0/" /etc/hosts > "hosts-$node"
    mount --bind "hosts-$node" /etc/hosts
    ip link add eth0 type veth peer name "$node" netns /proc/self/fd/9
    nsenter --net=/proc/self/fd/9 ip link set "$node" master hub up
    address=$(hostname --ip-address)
    ip address add "$address/24" dev eth0
    ip link set eth0 up
    ip link set lo up
    ip route add local 8.8.8.8 dev lo src "$address"  # as in lab.py
    RAY_TMPDIR=$RAY_TMPDIR/$node "$@" || exit' apart "$@"
