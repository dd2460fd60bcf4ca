apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
  labels: {{- include "walrelay.labels" . | nindent 4 }}
data:
  walrelay.toml: {{ .Values.settings | toJson }}
