#!/usr/bin/env bash
# Copies a CRIU that runs on any distribution into PREFIX/lib/cri-shim/criu.
#
#   bundle.sh ARCH PREFIX
#
# It is Debian's build, with the libraries that it links to, their loader and their
# licences. It is kept in the tool cache until one of the scripts that make it changes.
set -euo pipefail
umask 022

here=$(cd "$(dirname "$0")" && pwd)
cache=${CRI_SHIM_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/cri-shim}
debian=$here/../../test/tools/debian.sh
# shellcheck source=../../test/tools/debian.sh
. "$debian"

# The tests use this suite's CRIU too: see recipe_criu in test/tools/install.sh.
suite=forky
debian_arch=$1
prefix=$2
bundle=$cache/criu-bundle-$debian_arch
root=$bundle.root

# owners maps each file's path below $root to its .deb. used has those that the bundle takes a file from.
declare -A owners used

unpack() {
	local deb path
	# base-files has the licences that the copyright files refer to.
	download_debs $suite criu base-files
	mkdir -p "$root"
	for deb in "$(apt_dir $suite)"/cache/archives/*.deb; do
		while read -r path; do
			owners[$path]=$deb
		done < <(dpkg-deb --fsys-tarfile "$deb" | tar -xv -C "$root" --keep-directory-symlink)
	done
}

# add_object FILE NAME copies a program or library, and then the libraries that it needs.
# Links are followed, so that whatever installs the bundle has only plain files to copy.
add_object() {
	local file needed soname
	file=$(realpath -e --relative-to "$root" "$1")
	used[${owners[./$file]}]=1
	install -D -m 755 "$root/$file" "$bundle/$2"
	needed=$(LC_ALL=C readelf --dynamic "$root/$file" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
	for soname in $needed; do
		[ -e "$bundle/lib/$soname" ] || add_object "$root"/usr/lib/*-linux-gnu/"$soname" "lib/$soname"
	done
}

add_licences() {
	local deb package
	for deb in "${!used[@]}"; do
		package=$(dpkg-deb --field "$deb" Package)
		install -D -m 644 "$root/usr/share/doc/$package/copyright" "$bundle/licenses/$package.copyright"
	done
	# All of them, since the copyright files refer to them in too many ways to search for.
	cp -RL "$root/usr/share/common-licenses" "$bundle/licenses/"
}

list_sources() {
	local deb
	cat <<-TEXT
		The program and libraries here are unmodified files from these packages of
		Debian $suite for $debian_arch. PACKAGE.copyright has each one's terms, and what
		those call /usr/share/common-licenses is the directory common-licenses.

		To get a package's source on a Debian system with deb-src entries for $suite:

		    apt-get source SOURCE=SOURCE-VERSION

		Debian's snapshot archive keeps the versions that have left the suite. debsnap,
		from the package devscripts, downloads from it:

		    debsnap SOURCE SOURCE-VERSION

	TEXT
	printf '%-20s %-24s %-16s %s\n' PACKAGE VERSION SOURCE SOURCE-VERSION
	for deb in "${!used[@]}"; do
		# shellcheck disable=SC2016
		dpkg-deb --show --showformat '${Package} ${Version} ${source:Package} ${source:Version}\n' "$deb"
	done | LC_ALL=C sort | xargs -L 1 printf '%-20s %-24s %-16s %s\n'
}

make_bundle() {
	command -v readelf >/dev/null || {
		echo "install binutils: readelf finds the libraries that CRIU needs" >&2
		return 1
	}
	echo "fetching CRIU for $debian_arch"
	rm -rf "$bundle" "$bundle.stamp" "$root"
	unpack
	add_object "$root/usr/sbin/criu" libexec/criu
	install -m 755 "$here/entry.sh" "$bundle/criu"
	add_licences
	list_sources >"$bundle/licenses/SOURCES"
	rm -rf "$root" "$(apt_dir $suite)/cache/archives"
}

mkdir -p "$cache"
exec {lock}>"$bundle.lock"
flock "$lock"
fingerprint=$(cat "$here"/*.sh "$debian" | sha256sum)
if [ ! -d "$bundle" ] || [ "$(cat "$bundle.stamp" 2>/dev/null)" != "$fingerprint" ]; then
	make_bundle
	echo "$fingerprint" >"$bundle.stamp"
fi
mkdir -p "$prefix/lib/cri-shim"
rm -rf "$prefix/lib/cri-shim/criu"
cp -R "$bundle" "$prefix/lib/cri-shim/criu"
