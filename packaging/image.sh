#!/usr/bin/env bash
# Builds the agent's image into dist/image for the architectures named, and pushes it
# to $PUSH if that is set. VERSION must be set. CRIU=none leaves CRIU out.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=payload.sh
. packaging/payload.sh

# The binaries stay here between builds, so that Go links only those that have changed.
stage=bin/image-layers

# The layers that change least come first. A node that upgrades need not pull those again.
for arch in "$@"; do
	base=$stage/$arch/1-base
	rm -rf "$base"
	install -D -m 644 -t "$base" LICENSE
	install -d -m 1777 "$base/tmp"
	add_criu "$arch" "$base/payload"
	build_for "$arch" cri-shim "$stage/$arch/2-cri-shim/payload/bin"
	build_for "$arch" cri-shim-agent "$stage/$arch/3-agent"
done
CGO_ENABLED=0 go build -buildvcs=false -o bin/build-image ./packaging/image
bin/build-image -output dist/image -version "$VERSION" -push "${PUSH:-}" $stage "$@"
