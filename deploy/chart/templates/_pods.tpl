{{/* What all pods have in common. */}}

{{/* (list $ "component" values) */}}
{{- define "orchestrator.podMetadata" -}}
{{- $selector := include "orchestrator.selector" (initial .) | fromYaml -}}
labels: {{ merge $selector (last .).podLabels | toJson }}
annotations: {{ (last .).podAnnotations | toJson }}
{{- end }}

{{/* (list $ values) */}}
{{- define "orchestrator.pod" -}}
{{- $root := first . -}}
{{- $own := include "orchestrator.name" (list $root "orchestrator") -}}
serviceAccountName: {{ $root.Values.serviceAccount.existing | default $own | toJson }}
automountServiceAccountToken: false
{{- /* A Service named dask-scheduler would set DASK_SCHEDULER_PORT, which Dask reads. */}}
enableServiceLinks: false
securityContext: {{ $root.Values.podSecurityContext | toJson }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ toJson . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "runtimeClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "orchestrator.container" -}}
{{- with .Values.image -}}
{{- $version := printf ":%s" (.tag | default $.Chart.AppVersion) -}}
image: {{ print .repository (empty .digest | ternary $version (print "@" .digest)) | toJson }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
workingDir: /tmp
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* (list resources size): /tmp is on the node's disk, so ask for that much, unless the user does. */}}
{{- define "orchestrator.resources" -}}
{{- $resources := deepCopy (first .) }}
{{- if not (or (hasKey $resources.requests "ephemeral-storage") (hasKey $resources.limits "ephemeral-storage")) }}
{{- $_ := set $resources.requests "ephemeral-storage" (last .) }}
{{- end }}
{{- toJson $resources }}
{{- end }}

{{/* (list $ "component" settings): the chart's variables, under the user's. Only /tmp can be written. */}}
{{- define "orchestrator.env" -}}
{{- $users := (first .).Values.env }}
{{- $defaults := dict "HOME" "/tmp" "TMPDIR" "/tmp" "NUMBA_CACHE_DIR" "/tmp/numba-cache" }}
{{- range $name, $value := merge dict (last .) $defaults }}
{{- if not (hasKey $users $name) }}
- name: {{ toJson $name }}
  value: {{ include "orchestrator.literal" $value }}
{{- end }}
{{- end }}
{{- range $name, $_ := $users }}
{{- include "orchestrator.privateVariable" (list (initial $) $name (print "variable-" $name)) }}
{{- end }}
{{- end }}

{{/* Five minutes to start, and five of silence: a long task can hold up a server's event loop. */}}
{{- define "orchestrator.probes" -}}
startupProbe:
  httpGet: {path: {{ . }}, port: http}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 150
readinessProbe:
  httpGet: {path: {{ . }}, port: http}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
livenessProbe:
  httpGet: {path: {{ . }}, port: http}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 15
{{- end }}
