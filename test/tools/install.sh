#!/usr/bin/env bash
# Puts the pinned tools that the tests need into the tool cache.
#
#   install.sh TOOL...
#
# A tool is built again only when its pin or its recipe changes. Debian packages
# are unpacked into the cache, not installed, so that no service starts. Several
# runs may share the cache: each tool has a lock, and so has apt's state.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
cache=${CRI_SHIM_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/cri-shim}
# shellcheck source=debian.sh
. "$here/debian.sh"

# go_build MODULE OUT ARGS... builds from the module that pins the version.
go_build() {
	local module=$1 out=$2
	shift 2
	go -C "$here/$module" build -buildvcs=false -o "$out" "$@"
}

pinned_version() { go -C "$here/$1" list -m -f '{{.Version}}' "$2"; }

containerd() {
	local pkg=github.com/containerd/containerd/v2
	CGO_ENABLED=0 go_build "$1" "$2/" -tags no_btrfs,no_devmapper,no_zfs \
		-ldflags "-s -X $pkg/version.Version=$(pinned_version "$1" $pkg)" tool
}

# Each recipe fills the directory $1.
recipe_containerd-2.4() { containerd containerd-2.4 "$1"; }
recipe_containerd-2.3() { containerd containerd-2.3 "$1"; }
recipe_containerd-2.2() { containerd containerd-2.2 "$1"; }
recipe_containerd-2.1() { containerd containerd-2.1 "$1"; }
recipe_containerd-2.0() { containerd containerd-2.0 "$1"; }
recipe_runc() { CGO_ENABLED=1 go_build runc "$1/" -tags seccomp -ldflags -s tool; }
recipe_runc-1.6() { CGO_ENABLED=1 go_build runc-1.6 "$1/" -tags seccomp -ldflags -s tool; }
recipe_runc-1.2() { CGO_ENABLED=1 go_build runc-1.2 "$1/" -tags seccomp -ldflags -s tool; }
recipe_cri-tools() { CGO_ENABLED=0 go_build cri-tools "$1/" -ldflags -s tool; }
recipe_golangci-lint() { CGO_ENABLED=0 go_build golangci-lint "$1/" -ldflags -s tool; }
recipe_go-programs() { CGO_ENABLED=0 go_build go-programs "$1/" -ldflags -s ./...; }
recipe_cni() { unpack_debs bookworm "$1" containernetworking-plugins; }
recipe_image-busybox() { unpack_debs trixie "$1" busybox-static; }
recipe_image-shell() { unpack_debs trixie "$1" busybox base-files; }
recipe_image-redis() { unpack_debs trixie "$1" redis-server base-files; }
recipe_image-mesh() { unpack_debs trixie "$1" haproxy iptables netbase base-files; }
recipe_image-nginx() { unpack_debs trixie "$1" nginx base-files; }

recipe_image-tomcat() { unpack_debs trixie "$1" tomcat10 libpostgresql-jdbc-java base-files; }
recipe_image-mariadb() { unpack_debs trixie "$1" mariadb-server-core mariadb-client-core base-files dash; }

# Programs that have no runtime hook, and Python to call the libraries.
recipe_image-unhooked() { python_image "$1" python3 libgnutls30t64 haproxy perl-base tini bash coreutils hostname; }

# A Rust program that uses the rand crate.
recipe_image-hyperfine() { unpack_debs trixie "$1" hyperfine; }

# Its libuv is 1.50, the first that always makes an io_uring.
recipe_image-node() { unpack_debs trixie "$1" nodejs node-express base-files; }

recipe_image-ruby() { unpack_debs trixie "$1" ruby base-files; }

# python_image DIR PACKAGE... also compiles the modules, as installing them would.
python_image() {
	unpack_debs trixie "$@" base-files
	chroot "$1" python3 -m compileall -q -x '/tests?/' /usr/lib/python3.13 /usr/lib/python3/dist-packages
}

recipe_image-numpy() { python_image "$1" python3-numpy gunicorn python3-cloudpickle; }
recipe_image-uvicorn() { python_image "$1" uvicorn python3-uvloop python3-fastapi; }
recipe_image-django() { python_image "$1" gunicorn python3-django; }
recipe_image-consumer() { python_image "$1" python3 python3-redis; }
recipe_image-supervisor() { python_image "$1" supervisor; }

# Libraries that the hooks must name, renew or leave alone.
recipe_image-python-libraries() {
	python_image "$1" gunicorn uvicorn supervisor \
		python3-{flask,django,fastapi,celery,redis,sqlalchemy,psycopg,psycopg-c,psycopg2,bson,bson-ext,gevent,eventlet,tornado,cachetools}
	rm -rf "$1"/usr/lib/python3/dist-packages/{babel/locale-data,django/contrib/*/locale}
}

# The versions of gunicorn and bson before and after those.
recipe_image-python-older() { unpack_debs bookworm "$1" gunicorn python3-bson base-files; }
recipe_image-python-newer() { unpack_debs forky "$1" gunicorn python3-bson base-files; }

recipe_image-node-libraries() {
	need npm 'Debian has no bson and no nanoid for Node'
	unpack_debs trixie "$1" nodejs base-files
	cp "$here"/image-node-libraries/* "$1"
	npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund
	rm "$1"/package*.json
}

recipe_image-puma() { unpack_debs trixie "$1" puma ruby-sinatra base-files; }

# need PROGRAM REASON
need() {
	command -v "$1" >/dev/null || {
		echo "install $1: $2" >&2
		return 1
	}
}

# Debian has no .NET.
recipe_dotnet() {
	need micromamba 'the ASP.NET Core example takes its SDK from conda-forge'
	micromamba create -y -p "$1/env" --override-channels -c conda-forge dotnet=10.0.100
}

# Two builds of libcrypto that differ from Python's own: a static one, and BoringSSL.
recipe_libcrypto-debian() {
	unpack_debs bookworm "$1/work" libssl-dev android-libboringssl
	cp "$1"/work/usr/lib/*/android/libcrypto.so.0 "$1/boringssl.so"
	gcc -shared -s -Wl,-Bsymbolic,-u,RAND_bytes,-u,RAND_priv_bytes -o "$1/static.so" "$1"/work/usr/lib/*/libcrypto.a
	rm -r "$1/work"
}

# The oldest and the newest OpenSSL whose generators a restore reseeds.
recipe_libcrypto-conda() {
	local version
	need micromamba 'Debian has only one version of OpenSSL, so the tests take two more from conda-forge'
	for version in 1.1.1w 4.0.1; do
		micromamba create -y -p "$1/work/$version" --override-channels -c conda-forge --no-deps "openssl=$version"
		cp "$1/work/$version/lib/libcrypto.so" "$1/openssl-$version.so"
	done
	rm -r "$1/work"
}

# It needs the tool dotnet.
recipe_image-dotnet() {
	unpack_debs trixie "$1" libstdc++6 libicu76 libssl3t64 base-files
	mkdir "$1/usr/lib/dotnet"
	cp -a "$cache"/dotnet/env/lib/dotnet/{dotnet,host,shared} "$1/usr/lib/dotnet"
	ln -s ../lib/dotnet/dotnet "$1/usr/bin/dotnet"
}

# The compiler for the tests' Java programs. It runs outside a container, so it is built for the older libc of Debian 12.
recipe_jdk-debian() {
	unpack_debs bookworm "$1/work" default-jdk-headless
	cp -a "$1"/work/usr/lib/jvm/default-java/{bin,conf,lib} "$1"
	# The settings are links into /etc, which must not lead to the machine's own.
	find "$1"/{conf,lib} -lname '/etc/*' -exec sh -c 'cp --remove-destination "$0$(readlink "$1")" "$1" || rm "$1"' "$1/work" {} \;
	rm -r "$1/work"
}

# conda_jdk DIR VERSION installs a JDK without the libraries that only graphical programs need.
conda_jdk() {
	need micromamba 'the JDKs for the Java hook come from conda-forge'
	micromamba create -y -p "$1" --no-deps --always-copy --override-channels -c conda-forge "openjdk=$2"
}

# The compiler is pinned exactly, because the committed classes must equal its output.
recipe_jdk() { conda_jdk "$1/env" 25.0.2; }

# java_image DIR VERSION HOME puts the runtime that the JDK has at HOME in /opt/java.
java_image() {
	unpack_debs trixie "$1" libstdc++6 zlib1g base-files
	conda_jdk "$1/jdk" "$2"
	mkdir -p "$1/opt"
	mv "$1/jdk/$3" "$1/opt/java"
	rm -rf "$1/jdk" "$1"/opt/java/lib/{src.zip,ct.sym,server/classes_*.jsa}
	ln -s /opt/java/bin/java "$1/usr/bin"
}

# The oldest and the newest Java that the hook is tested on. Debian 13 has no Java 8.
recipe_image-java8() { java_image "$1" 8.0.472 jre; }
recipe_image-java25() { java_image "$1" 25.0.2 lib/jvm; }

recipe_checkstyle() { unpack_debs trixie "$1" checkstyle; }

# Its weaver is an agent that rewrites classes as they load, as those of monitoring products do.
recipe_aspectj() { unpack_debs trixie "$1" libaspectj-java; }
recipe_netty() { unpack_debs trixie "$1" libnetty-java; }

recipe_image-python() {
	unpack_debs trixie "$1" python3 base-files
	chroot "$1" python3 -m compileall -q /usr/lib/python3.13
}

recipe_image-postgres() {
	unpack_debs trixie "$1" postgresql-17 base-files dash libc-bin
	# Its just-in-time compiler and Perl are most of the size, and are not used.
	rm -rf "$1"/usr/lib/*/{libLLVM*,libz3*,perl*,libperl*} "$1"/usr/share/{perl*,i18n} "$1"/usr/lib/postgresql/17/lib/bitcode
}

# A library that tells a program which runs as root that it does not.
recipe_image-not-root() {
	echo 'int getuid(void) { return 1000; } int geteuid(void) { return 1000; }' | cc -shared -nostdlib -x c -o "$1/not-root.so" -
}

# Debian has no runtime that is built for musl, so two programs stand in for them. Each prints RUBYOPT and then opens a file.
# ruby links a library of its own, as Alpine's runtimes do, and ruby-alone has none but musl.
recipe_image-musl() {
	local machine lib source link
	machine=$(uname -m)
	lib=$1/usr/lib/$machine-linux-musl
	unpack_debs trixie "$1" musl musl-dev base-files
	source='int puts(char *), open(char *, int); long write(int, char *, long); char *getenv(char *);
		int main(int count, char **args) { write(1, "started with ", 13); open(args[0], 0); puts(getenv("RUBYOPT") ?: "nothing"); }'
	link=(cc -w -nostdlib -pie -fPIE "-Wl,--no-as-needed,-rpath,/usr/lib,--dynamic-linker,/lib/ld-musl-$machine.so.1" "$lib"/{Scrt1,crti,crtn}.o "-L$lib" "-L$1/usr/lib")
	cc -shared -nostdlib -x c -o "$1/usr/lib/libruby.so" /dev/null
	"${link[@]}" -o "$1/usr/bin/ruby" -x c - -lruby -lc <<<"$source"
	"${link[@]}" -o "$1/usr/bin/ruby-alone" -x c - -lc <<<"$source"
}

# The tool release@COMMIT is the source and the daemon of a commit in test/lists/releases.txt.
recipe_release() {
	local commit=${1##*@} repo
	repo=$(cd "$here/../.." && pwd)
	mkdir "$1/source"
	git -c safe.directory="$repo" -C "$repo" archive -o "$1/source.tar" "$commit" || {
		echo "the tests need the released commits; in a shallow clone, run git fetch --unshallow" >&2
		return 1
	}
	tar -x -f "$1/source.tar" -C "$1/source"
	rm "$1/source.tar"
	# The release check reads every package, and has no network.
	go -C "$1/source" mod download
	CGO_ENABLED=0 go -C "$1/source" build -buildvcs=false -ldflags "-s -X main.stamped=$commit" -o "$1/" ./cmd/cri-shim
}

# The tool release-image@COMMIT is the agent's image as that commit builds it. It needs the tool release@COMMIT.
recipe_release-image() {
	local commit=${1##*@}
	cp -a "$cache/release@$commit/source" "$1/source"
	# Its scripts get a cache of their own, as they take no locks.
	CRI_SHIM_TOOLS=$1/cache VERSION=$commit CRIU=debian PUSH='' "$1/source/packaging/image.sh" "$(go env GOARCH)"
	mv "$1/source/dist/image" "$1"
	rm -rf "$1/source" "$1/cache"
}

# The guest is Debian 13 with systemd and a kernel that needs no initramfs.
recipe_guest() {
	local root=$1/root
	debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus,udev,kmod,apparmor,iptables,nftables,iproute2,libseccomp2,procps \
		trixie "$root" "$(debian_mirror)"
	download_debs trixie linux-image-cloud-amd64
	dpkg-deb --fsys-tarfile "$cache"/apt/trixie/cache/archives/linux-image-[0-9]*.deb | tar -x -C "$root" --keep-directory-symlink
	chroot "$root" depmod "$(ls "$root/usr/lib/modules")"
	mv "$root"/boot/vmlinuz-* "$1/vmlinuz"
	mkdir "$root/payload"
	echo 'LABEL=payload /payload ext4 ro 0 0' >"$root/etc/fstab"
	echo '127.0.0.1 localhost' >"$root/etc/hosts"
	cat >"$root/etc/systemd/system/payload.service" <<-'UNIT'
		[Unit]
		RequiresMountsFor=/payload
		After=dbus.service
		[Service]
		ExecStart=/payload/run
		StandardOutput=file:/dev/ttyS1
		Delegate=yes
		TasksMax=infinity
		[Install]
		WantedBy=multi-user.target
	UNIT
	chroot "$root" systemctl enable payload.service
	rm -rf "$root/var/cache/apt"
	mke2fs -q -t ext4 -d "$root" "$1/root.img" 8G
	rm -rf "$root"
}

# newer_program DIR SUITE PACKAGE PATH unpacks a program that needs a newer libc.
newer_program() {
	unpack_debs "$2" "$1/root" "$3"
	loader_script "$1" "$4"
}

# loader_script DIR PATH writes a script that starts a program in DIR/root through that tree's own loader.
loader_script() {
	cat >"$1/${2##*/}" <<-SCRIPT
		#!/bin/sh
		root=\${0%/*}/root
		for lib in "\$root"/usr/lib/*-linux-gnu; do
			exec "\$lib"/ld-linux-*.so.? --library-path "\$lib" "\$root$2" "\$@"
		done
	SCRIPT
	chmod +x "$1/${2##*/}"
}

# CRIU before 4.2.1 cannot dump in a network namespace on Linux 7.1 or later.
recipe_criu() { newer_program "$1" forky criu /usr/sbin/criu; }
recipe_etcd() { newer_program "$1" trixie etcd-server /usr/bin/etcd; }
recipe_docker-registry() { newer_program "$1" trixie docker-registry /usr/bin/docker-registry; }
recipe_checkpointctl() { newer_program "$1" trixie checkpointctl /usr/bin/checkpointctl; }
recipe_critest() { CGO_ENABLED=0 go -C "$here/cri-tools" test -c -vet off -ldflags -s -o "$1/critest" sigs.k8s.io/cri-tools/cmd/critest; }
recipe_controller-gen() { CGO_ENABLED=0 go_build controller-gen "$1/" -ldflags -s tool; }
recipe_nfpm() { CGO_ENABLED=0 go_build nfpm "$1/" -ldflags -s tool; }

# jq takes the queries out of the dashboard.
recipe_promtool() {
	unpack_debs trixie "$1/root" promtool jq
	loader_script "$1" /usr/bin/promtool
	loader_script "$1" /usr/bin/jq
}

# mypy needs the types of what the examples import.
recipe_python-lint() {
	unpack_debs forky "$1/root" ruff mypy python3-fastapi python3-django-stubs python3-redis
	loader_script "$1" /usr/bin/ruff
	loader_script "$1" /usr/bin/python3
}

recipe_opentelemetry-node() {
	need npm "OpenTelemetry's agent for Node comes from it"
	cp "$here"/opentelemetry-node/* "$1"
	npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund
}

# Debian has OpenTelemetry's SDK but not its agent. Only the libraries are kept, for the Python of image-python.
recipe_opentelemetry-python() {
	need micromamba "OpenTelemetry's agent for Python comes from conda-forge"
	micromamba create -y -p "$1/env" --override-channels -c conda-forge python=3.13 opentelemetry-instrumentation=0.61b0 opentelemetry-sdk=1.40.0
	cp -a "$1"/env/lib/python3.13/site-packages/. "$1/env/bin/opentelemetry-instrument" "$1"
	rm -rf "$1/env"
}

# Debian's Ruby comes with rbs.
recipe_ruby-lint() {
	unpack_debs trixie "$1/root" rubocop
	# A library of RuboCop's looks here for its data when that is not under /usr.
	ln -s ../../share/ruby-unicode-display-width "$1/root/usr/lib/ruby/data"
	loader_script "$1" /usr/bin/ruby
}

recipe_javascript-lint() {
	need npm 'ESLint and TypeScript check the Node example'
	cp "$here"/javascript-lint/* "$1"
	npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund
}

# Debian has no Helm. Its module has the versions of the tool kubernetes, and these are
# that tool's compiler flags, so that the packages which they share are compiled once.
recipe_helm-4() {
	local pkg=helm.sh/helm/v4
	CGO_ENABLED=0 go_build helm-4 "$1/" -gcflags 'all=-l -dwarf=false' \
		-ldflags "-s -X $pkg/internal/version.version=$(pinned_version helm-4 $pkg)" tool
}

# Without inlining and debug information it builds in about half the time.
recipe_kubernetes() {
	local version flags=-s
	version=$(pinned_version kubernetes k8s.io/kubernetes)
	for pkg in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
		flags+=" -X $pkg.gitVersion=$version"
	done
	CGO_ENABLED=0 go_build kubernetes "$1/" -gcflags 'all=-l -dwarf=false' -ldflags "$flags" tool
}

# host_packages installs what must come from the machine's own distribution.
host_packages() (
	local missing=() p
	for p in "$@"; do
		dpkg-query -W -f '${Status}' "$p" 2>/dev/null | grep -q 'ok installed' || missing+=("$p")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	lock "$cache/host-packages.lock"
	echo "installing packages: ${missing[*]}"
	# One broken third-party source must not stop the rest.
	apt-get update -qq || true
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
)

# recipe_of TOOL prints the name of the function that makes it. What follows an @ is for the recipe to read.
recipe_of() { echo "recipe_${1%@*}"; }

fingerprint() {
	{
		declare -f "$(recipe_of "$1")"
		cat "$here/$1"/{go.mod,package-lock.json,eslint.config.mjs,*/*.go} 2>/dev/null || true
	} | sha256sum
}

# with_progress NAME COMMAND... prints a dot every five seconds.
with_progress() {
	local name=$1 log=$cache/$1.log start=$SECONDS ticks=0
	shift
	printf 'fetching %s ' "$name"
	"$@" >"$log" 2>&1 &
	while kill -0 $! 2>/dev/null; do
		sleep 0.5
		((++ticks % 10)) || printf .
	done
	if ! wait $!; then
		echo ' failed:'
		cat "$log"
		exit 1
	fi
	rm "$log"
	echo " $((SECONDS - start)) s"
}

install_tool() (
	local dir=$cache/$1 stamp=$cache/$1.stamp
	if ! declare -F "$(recipe_of "$1")" >/dev/null; then
		echo "install.sh: unknown tool $1" >&2
		exit 2
	fi
	lock "$dir.lock"
	if [ -d "$dir" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$(fingerprint "$1")" ]; then
		return
	fi
	rm -rf "$dir" "$stamp"
	mkdir -p "$dir"
	with_progress "$1" "$(recipe_of "$1")" "$dir"
	fingerprint "$1" >"$stamp"
)

mkdir -p "$cache"
for tool in "$@"; do
	case $tool in
	packages) host_packages gcc libc6-dev pkg-config libseccomp-dev iptables nftables iproute2 debian-archive-keyring openssl ca-certificates procps ;;
	ci-packages)
		host_packages make
		# An npm from elsewhere will do.
		command -v npm >/dev/null || host_packages npm
		;;
	bench-packages) host_packages socat ;;
	systemd) host_packages systemd dbus-daemon ;;
	guest-packages) host_packages qemu-system-x86 debootstrap e2fsprogs ;;
	*) install_tool "$tool" ;;
	esac
done
