#!/bin/sh
# Usage: start-pod.sh OUTER_NETWORK ADDRESS HOSTNAME CLASSPATH, in the pod's folder and in new namespaces.
set -eu
outer=$1 address=$2 hostname=$3 classpath=$4
link=pod${address##*.}

ip link set lo up
ip link add eth0 type veth peer name "$link" netns "$outer"
# Without IPv6, as in a single-stack cluster.
ip link set eth0 addrgenmode none
ip address add "$address/24" dev eth0
ip link set eth0 up
nsenter --net="$outer" sh -c "ip link set $link up && ip route add $address dev $link"

mount -t proc proc /proc
mount --bind hosts /etc/hosts
mount --bind run /run
echo "$hostname" >/proc/sys/kernel/hostname

# As in the image, this shell stays PID 1 and splits the options into words. The other flags make the JVM print
# what it made of them.
java ${JAVA_OPTS:-} -XX:-UseContainerSupport -XX:+PrintCommandLineFlags -XshowSettings:properties \
  -cp "$classpath" org.apache.dolphinscheduler.server.worker.WorkerServer
exit
