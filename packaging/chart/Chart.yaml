apiVersion: v2
name: cri-shim
description: Warm starts of pods from checkpoints, with stock kubelet, containerd and runc
type: application
version: 0.1.0
# The policy that keeps an agent from speaking for another node needs the CEL of 1.33.
kubeVersion: ">=1.33.0-0"
