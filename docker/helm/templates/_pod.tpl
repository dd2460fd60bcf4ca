{{/* What the pods of the relay and of `init` share. Takes root, configMap and secrets. */}}
{{- define "walrelay.pod" -}}
{{- $values := .root.Values -}}
automountServiceAccountToken: false
# A Service named walrelay would set WALRELAY_* variables.
enableServiceLinks: false
securityContext:
  {{- $fixed := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
  {{- merge (dict) ($values.podSecurityContext | default dict) $fixed | toYaml | nindent 2 }}
{{- range $key, $value := pick $values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
volumes:
  - name: settings
    projected:
      defaultMode: 288 # 0440
      sources:
        - configMap:
            name: {{ .configMap }}
        {{- range $file, $secret := .secrets }}
        {{- with $secret }}
        - secret:
            name: {{ .name | quote }}
            items:
              - key: {{ .key | quote }}
                path: {{ $file | quote }}
        {{- end }}
        {{- end }}
{{- end }}

{{/*
Takes root, index and secrets. The settings are variables and not flags, so that a command run by
`kubectl exec` has them too.
*/}}
{{- define "walrelay.container" -}}
{{- $values := .root.Values -}}
{{- $settings := list "database-url" "database-password" "broker-url" "broker-password" "broker-ca" "broker-cert" "broker-key" "console-token" -}}
image: {{ $values.image | quote }}
imagePullPolicy: {{ $values.imagePullPolicy }}
env:
  - name: WALRELAY_CONFIG
    value: /etc/walrelay/walrelay.toml
  - name: WALRELAY_LISTEN
    value: {{ printf "%s:%d" $values.listen.host (int $values.listen.port) | quote }}
  - name: WALRELAY_SHARD
    value: "{{ .index }}/{{ $values.shards }}"
  {{- range $file, $secret := .secrets }}
  {{- if and $secret (has $file $settings) }}
  - name: WALRELAY_{{ $file | replace "-" "_" | upper }}_FILE
    value: /etc/walrelay/{{ $file }}
  {{- end }}
  {{- end }}
volumeMounts:
  # The whole folder, since a subPath would not follow a rotated secret.
  - name: settings
    mountPath: /etc/walrelay
    readOnly: true
resources: {{ $values.resources | default dict | toJson }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
