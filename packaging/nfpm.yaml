name: cri-shim
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The cri-shim authors
description: CRI proxy for containerd with pod checkpoints, pull limits and CPU pinning
# That is cri-shim's own. CRIU and its libraries have theirs in /usr/lib/cri-shim/criu/licenses.
license: Apache-2.0
# CRIU saves a container's /dev with these, and a minimal RPM system lacks tar.
recommends: [tar, gzip]
# Only a package without a CRIU of its own suggests the system's.
suggests: ["${SUGGESTS}"]
contents:
  - src: dist/root/usr
    dst: /usr
    type: tree
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
