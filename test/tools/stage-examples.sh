#!/usr/bin/env bash
# Builds examples. OUT/NAME gets an example's manifests, and OUT/NAME/app the files of its image.
#
#   stage-examples.sh OUT NAME...
set -euo pipefail

examples=$(cd "$(dirname "$0")/../../examples" && pwd)

# Each function builds the example in $1 into $2.
build_go() {
	CGO_ENABLED=0 go -C "$1" build -buildvcs=false -o "$2/server"
	cp -r "$1/pages" "$2"
}

# Debian's Java runtime has the compiler's module, but no javac.
build_tomcat() {
	local image=$CRI_SHIM_TOOLS/image-tomcat
	cp -r "$1/ROOT" "$1/start.sh" "$2"
	# shellcheck disable=SC2016
	unshare --mount sh -ec 'mount -t proc proc "$0/proc"; mount --bind "$1" "$0/home"; mount --bind "$2" "$0/tmp"; shift 2; exec chroot "$0" "$@"' \
		"$image" "$1" "$2" /usr/lib/jvm/default-java/bin/java -XX:-UsePerfData -m jdk.compiler/com.sun.tools.javac.Main -Xlint:all -Werror \
		-cp /usr/share/tomcat10/lib/servlet-api.jar -d /tmp/ROOT/WEB-INF/classes /home/Visits.java
}

build_aspnet() { "$(dirname "$0")/build-dotnet.sh" "$1" "$2"; }

copy_source() { tar -c -C "$1" --exclude '*.yaml' . | tar -x -C "$2"; }

out=$(realpath -m "$1")
shift
for name in "$@"; do
	rm -rf "${out:?}/$name"
	mkdir -p "$out/$name/app"
	cp "$examples/$name"/*.yaml "$out/$name"
	build=$(declare -F "build_$name" || echo copy_source)
	"$build" "$examples/$name" "$out/$name/app"
done
