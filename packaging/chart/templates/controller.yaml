apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "cri-shim.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "cri-shim.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        {{- include "cri-shim.selectorLabels" . | nindent 8 }}
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: {{ .Release.Name }}-controller
      {{- include "cri-shim.unprivilegedPod" . | nindent 6 }}
      containers:
        - name: controller
          image: {{ include "cri-shim.image" . }}
          args: [control]
          resources: {{ toJson .Values.controller.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "cri-shim.confinement" . | nindent 12 }}
---
{{ include "cri-shim.account" (dict "root" . "name" (print .Release.Name "-controller")) }}
---
{{ include "cri-shim.grant" (dict "root" . "name" (print .Release.Name "-controller") "kind" "ClusterRole" "rules" `
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [cri-shim.github.io], resources: [checkpoints], verbs: [get, list, watch, delete]}
- {apiGroups: [cri-shim.github.io], resources: [checkpoints/status], verbs: [update]}
`) }}
