{{- range $index := until (int .Values.shards) }}
{{- $shard := dict "root" $ "index" $index "secrets" $.Values.secrets "configMap" (print $.Release.Name "-settings") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ $index }}
  labels: {{- include "walrelay.labels" $ | nindent 4 }}
spec:
  replicas: {{ $.Values.replicas }}
  selector:
    matchLabels: {{- include "walrelay.shardSelector" $shard | nindent 6 }}
  # A new pod is ready once it stands by. Only then does an old one stop.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "walrelay.shardSelector" $shard | nindent 8 }}
        {{- with $.Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        # The relay reads its settings once, so a change must replace the pods.
        walrelay/settings: {{ $.Values.settings | sha256sum | quote }}
        {{- if $.Values.scraping.annotations }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "{{ $.Values.listen.port }}"
        {{- end }}
        {{- with $.Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "walrelay.pod" $shard | nindent 6 }}
      terminationGracePeriodSeconds: {{ $.Values.terminationGracePeriodSeconds }}
      topologySpreadConstraints:
        {{- range $key, $otherwise := $.Values.spread }}
        - topologyKey: {{ $key | quote }}
          whenUnsatisfiable: {{ $otherwise }}
          maxSkew: 1
          # Neither a node that takes no pods nor the pods that a rollout replaces may count.
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "walrelay.shardSelector" $shard | nindent 14 }}
        {{- end }}
      containers:
        - name: relay
          args: [run]
          {{- include "walrelay.container" $shard | nindent 10 }}
          ports:
            - name: http
              containerPort: {{ $.Values.listen.port }}
          # It listens before it connects, and an outage never fails this: no startup probe is needed.
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ $index }}
  labels: {{- include "walrelay.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  # In an outage of a server no pod is ready, which must not stop a node from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "walrelay.shardSelector" $shard | nindent 6 }}
{{- end }}
