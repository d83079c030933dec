# The names are fixed, so a second release, which would fight the first over the nodes, is refused.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cri-shim-checkpoint-viewer
  labels:
    {{- include "cri-shim.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [cri-shim.github.io], resources: [checkpoints], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cri-shim-checkpoint-deleter
  labels:
    {{- include "cri-shim.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [cri-shim.github.io], resources: [checkpoints], verbs: [delete, deletecollection]}
---
# A checkpoint holds a pod's secrets, so no built-in role includes this one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cri-shim-checkpoint-creator
  labels:
    {{- include "cri-shim.labels" . | nindent 4 }}
rules:
  - {apiGroups: [cri-shim.github.io], resources: [checkpoints], verbs: [get, list, watch, create, update, patch, delete]}
