# Downloads Debian packages of any suite without touching the machine's apt state.
# They are for the machine's architecture, unless debian_arch names another.
# shellcheck shell=bash

# lock FILE waits for a lock, and holds it until the calling shell or subshell exits.
lock() {
	local fd
	mkdir -p "${1%/*}"
	exec {fd}>"$1"
	flock --timeout 3600 "$fd"
}

# debian_mirror prints the mirror that the machine already uses.
debian_mirror() {
	if [ -n "${DEBIAN_MIRROR:-}" ]; then
		echo "$DEBIAN_MIRROR"
		return
	fi
	# Debian's cloud images name their mirror in a file of its own.
	# shellcheck disable=SC2016
	grep -m1 -oE '^[^#[:space:]]+/debian/?$' < <(
		apt-get indextargets --no-release-info --format '$(REPO_URI)'
		cat /etc/apt/mirrors/debian.list 2>/dev/null
	) || {
		echo "apt knows no Debian mirror: set DEBIAN_MIRROR and install debian-archive-keyring" >&2
		return 1
	}
}

# apt_dir SUITE prints where apt's private state is kept.
apt_dir() { echo "$cache/apt/$1${debian_arch:+-$debian_arch}"; }

# private_apt SUITE ARGS... runs apt-get as if nothing were installed.
private_apt() {
	local dir
	dir=$(apt_dir "$1")
	shift
	if [ -n "${debian_arch:-}" ]; then
		set -- -o APT::Architecture="$debian_arch" -o APT::Architectures="$debian_arch" "$@"
	fi
	apt-get -qq -y -o Dir::Etc::SourceList="$dir/sources.list" -o Dir::Etc::SourceParts=/dev/null \
		-o Dir::State::Lists="$dir/lists" -o Dir::State::status="$dir/status" -o Dir::Cache="$dir/cache" \
		-o Acquire::Retries=3 -o Acquire::Languages=none -o APT::Sandbox::User=root \
		-o APT::Install-Recommends=false "$@"
}

# download_debs SUITE PACKAGE... leaves the packages and their dependencies,
# and nothing else, in cache/archives below apt_dir. It locks that
# directory, so a shell or subshell may call it only once for each suite.
download_debs() {
	local suite=$1 dir mirror
	shift
	dir=$(apt_dir "$suite")
	mirror=$(debian_mirror)
	lock "$dir.lock"
	rm -rf "$dir/cache/archives"
	mkdir -p "$dir/lists/partial" "$dir/cache/archives/partial"
	: >"$dir/status"
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$dir/sources.list"
	private_apt "$suite" update
	private_apt "$suite" install --download-only "$@"
}

# unpack_debs SUITE DIR PACKAGE...
unpack_debs() (
	local suite=$1 out=$2 deb
	shift 2
	download_debs "$suite" "$@"
	mkdir -p "$out"
	for deb in "$(apt_dir "$suite")/cache/archives"/*.deb; do
		dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$out" --keep-directory-symlink
	done
	rm -rf "$out"/usr/share/{doc,man,locale} "$(apt_dir "$suite")/cache/archives"
)
