#!/usr/bin/env bash
# Compiles the JVM's runtime hook. The classes are committed, so that building cri-shim needs only Go.
#
#   build-java-hook.sh [OUT]
#
# It needs the tool jdk, from install.sh. Without OUT, it replaces the committed classes.
set -euo pipefail

hook=$(cd "$(dirname "$0")/../../checkpoint/internal/runtimehook/jvm" && pwd)
tools=${CRI_SHIM_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/cri-shim}
out=${1:-$hook/classes}

# compile RELEASE leaves out only the warning that the release is old.
compile() {
	"$tools/jdk/env/bin/javac" --release "$1" -Xlint:all,-options -Werror -cp "$out" -d "$out" "$hook/java$1"/crishim/*.java
}

rm -rf "$out/crishim"
mkdir -p "$out"
compile 8
compile 9
