#!/bin/sh
# Starts the CRIU in this directory with its own loader and libraries.
case $0 in
/*) root=${0%/*} ;;
*) root=$PWD/$(dirname "$0") ;;
esac
# The plugins in /usr/lib/criu and the options in /etc/criu/default.conf are for the
# system's CRIU, which may be another version. This directory has no plugins.
export CRIU_LIBS_DIR="$root"
# CRIU needs GNU tar, and k3s puts BusyBox's first.
export PATH="/usr/sbin:/usr/bin:/sbin:/bin:$PATH"
exec "$root"/lib/ld-linux-*.so.? --inhibit-cache --library-path "$root/lib" "$root/libexec/criu" --no-default-config "$@"
