{{- define "walrelay.selector" -}}
app.kubernetes.io/name: walrelay
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "walrelay.labels" -}}
{{ include "walrelay.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes root and index. */}}
{{- define "walrelay.shardSelector" -}}
{{ include "walrelay.selector" .root }}
app.kubernetes.io/component: relay
walrelay/shard: {{ .index | quote }}
{{- end }}
