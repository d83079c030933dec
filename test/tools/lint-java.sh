#!/usr/bin/env bash
# Lints the JVM's runtime hook and its test programs, and checks that the committed classes match their source.
set -euo pipefail
cd "$(dirname "$0")/../.."

hook=checkpoint/internal/runtimehook/jvm
programs=test/e2e/testdata/jvm
jdk=$CRI_SHIM_TOOLS/jdk/env/bin
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

"$jdk/java" -cp "$CRI_SHIM_TOOLS/checkstyle/usr/share/java/*" com.puppycrawl.tools.checkstyle.Main \
	-c test/tools/checkstyle.xml $hook $programs >"$work/checkstyle.log" 2>&1 || {
	cat "$work/checkstyle.log" >&2
	exit 1
}
"$jdk/javac" --release 8 -Xlint:all,-options -Werror -d "$work/programs" $programs/*.java

test/tools/build-java-hook.sh "$work/classes"
diff -r $hook/classes "$work/classes" || {
	echo 'the committed classes are out of date: run test/tools/build-java-hook.sh' >&2
	exit 1
}
