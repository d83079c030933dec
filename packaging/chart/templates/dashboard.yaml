{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- /* Merged, since a key that came twice would be refused. */}}
    {{- merge (dict) (.Values.monitoring.labels | default dict) (dict "grafana_dashboard" "1") (include "cri-shim.labels" . | fromYaml) | toYaml | nindent 4 }}
data:
  cri-shim.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
