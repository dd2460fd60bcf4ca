{{- if .Values.scraping.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "walrelay.labels" . | nindent 4 }}
    {{- with .Values.scraping.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "walrelay.selector" . | nindent 6 }}
      app.kubernetes.io/component: relay
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
{{- end }}
