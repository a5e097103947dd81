#!/bin/sh
# Usage: isolate.sh FOLDER CGROUP_VERSION, run by keeper.sh inside the new namespaces.
set -eu
folder=$1 version=$2

echo "$NODE_NAME" >/proc/sys/kernel/hostname

# Both ends of the node's link are in here, and there is no default route: nothing can leave.
ip link set lo up
ip link add node0 type veth peer name node1
ip address add "$NODE_IP/24" dev node0
ip link set node0 up
ip link set node1 up
ip route add "$SERVICE_RANGE" dev node0
echo 1 >/proc/sys/net/ipv4/ip_forward

mount -t tmpfs tmpfs /run
for path in /var/log /var/lib; do
  mkdir -p "$folder/node$path"
  mount --bind "$folder/node$path" "$path"
done

# Mounted again, so that the cluster's own cgroup is the root.
mount -t tmpfs tmpfs /sys/fs/cgroup
if [ "$version" = 1 ]; then
  for name in $(cut -d: -f2 /proc/self/cgroup); do
    path=/sys/fs/cgroup/${name#name=}
    mkdir "$path"
    case $name in name=*) name=none,$name ;; esac
    mount -t cgroup -o "$name" cgroup "$path"
  done
else
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
fi

# The kubelet wants these values, which hold for the whole host. It gets private files, and so sets none.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  copy=$(mktemp -p /run)
  echo "${setting#*=}" >"$copy"
  mount --bind "$copy" "/proc/sys/${setting%=*}"
done

# unshare has cut every mount off from the host's, so this shares them with containers only.
mount --make-rshared /

echo isolated
while read -r _; do :; done
