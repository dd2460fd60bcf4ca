{{- if .Values.init.enabled }}
{{- $name := print .Release.Name "-init" }}
{{- $secrets := deepCopy (.Values.secrets | default dict) }}
{{- if hasKey (.Values.init.secrets | default dict) "database-url" }}
{{- /* The relay's password would replace the one in the owner's URL. */}}
{{- $_ := unset $secrets "database-password" }}
{{- end }}
{{- range $file, $secret := .Values.init.secrets }}
{{- $_ := set $secrets $file $secret }}
{{- end }}
{{- $init := dict "root" . "index" 0 "secrets" $secrets "configMap" $name }}
# A hook runs before the release's own ConfigMap has the new settings.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "walrelay.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  walrelay.toml: {{ .Values.settings | toJson }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels: {{- include "walrelay.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # One that fails stays, with its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: {{ .Values.init.activeDeadlineSeconds }}
  template:
    metadata:
      labels:
        {{- include "walrelay.selector" . | nindent 8 }}
        app.kubernetes.io/component: init
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{ .Values.podAnnotations | default dict | toJson }}
    spec:
      {{- include "walrelay.pod" $init | nindent 6 }}
      restartPolicy: Never
      {{- /* Not .Release.IsUpgrade, which also holds after an install that failed in this step. */}}
      {{- if lookup "v1" "ConfigMap" .Release.Namespace (print .Release.Name "-settings") }}
      initContainers:
        # It needs the old relays at work, and does nothing unless the number of shards is new.
        - name: reshard
          args: [reshard]
          {{- include "walrelay.container" $init | nindent 10 }}
      {{- end }}
      containers:
        - name: init
          args:
            - init
            {{- with .Values.init.grantTo }}
            - {{ print "--grant-to=" . | replace "$" "$$" | quote }}
            {{- end }}
          {{- include "walrelay.container" $init | nindent 10 }}
{{- end }}
