{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- /* Merged, since a key that came twice would be refused. */}}
    {{- merge (dict) (.Values.monitoring.labels | default dict) (include "cri-shim.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cri-shim
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
      app.kubernetes.io/component: agent
  podMetricsEndpoints:
    - port: metrics
      # The alerts and the dashboard rely on these labels.
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        - action: replace
          replacement: cri-shim
          targetLabel: job
{{- end }}
