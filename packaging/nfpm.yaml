name: cri-shim
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The cri-shim authors
description: CRI proxy for containerd with pod checkpoints, pull limits and CPU pinning
license: Apache-2.0
suggests: [criu]
contents:
  - src: dist/root/usr
    dst: /usr
    type: tree
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
