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

# The SDK writes beside the source, so it gets a copy. The example needs no package, so that copy is the only package source.
# It would take the Makefile's VERSION for the example's.
build_aspnet() {
	local work=$2.work sdk=$CRI_SHIM_TOOLS/dotnet/env
	cp -r "$1" "$work"
	DOTNET_CLI_HOME=$work/.home DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=1 DOTNET_NOLOGO=1 \
		DOTNET_GENERATE_ASPNET_CERTIFICATE=0 LD_LIBRARY_PATH=$sdk/lib \
		env -u VERSION "$sdk/lib/dotnet/dotnet" publish "$work" --output "$2" --source "$work" -p:NuGetAudit=false --disable-build-servers --verbosity quiet
	rm -r "$work"
}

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
