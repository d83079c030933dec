#!/usr/bin/env bash
# Builds a .deb, an .rpm and a tarball into dist/ for each architecture named. VERSION must be set.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
rm -rf dist

for arch in "$@"; do
	CGO_ENABLED=0 GOARCH=$arch go build -buildvcs=false -ldflags "-s -X main.stamped=$VERSION" -o dist/cri-shim ./cmd/cri-shim
	packaging/stage.sh dist/cri-shim dist/root /usr
	for format in deb rpm; do
		ARCH=$arch "$CRI_SHIM_TOOLS/nfpm/nfpm" package --config packaging/nfpm.yaml --packager $format --target dist/
	done
	tar -C dist/root --owner 0 --group 0 -czf "dist/cri-shim-$VERSION-linux-$arch.tar.gz" usr
	rm -r dist/root dist/cri-shim
done
