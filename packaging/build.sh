#!/usr/bin/env bash
# Builds a .deb, an .rpm and a tarball into dist/ for each architecture named.
# VERSION must be set. CRIU=none leaves CRIU out.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=payload.sh
. packaging/payload.sh
umask 022
# dist/image is not this script's.
rm -rf dist/root dist/cri-shim*

export SUGGESTS=
if [ "${CRIU:-}" = none ]; then
	SUGGESTS=criu
fi

for arch in "$@"; do
	build_for "$arch" cri-shim dist
	packaging/stage.sh dist/cri-shim dist/root /usr
	add_criu "$arch" dist/root/usr
	for format in deb rpm; do
		ARCH=$arch "$CRI_SHIM_TOOLS/nfpm/nfpm" package --config packaging/nfpm.yaml --packager $format --target dist/
	done
	tar -C dist/root --owner 0 --group 0 -czf "dist/cri-shim-$VERSION-linux-$arch.tar.gz" usr
	rm -r dist/root dist/cri-shim
done
