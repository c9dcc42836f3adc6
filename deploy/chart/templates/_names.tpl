{{/* Names, labels and places. Those for a component take (list $ "component"). */}}

{{- define "orchestrator.name" -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]*$" (first .).Release.Name) }}
{{- fail "The release's name goes into Services' names, so it must start with a letter and have no dot." }}
{{- end -}}
{{ printf "%s-%s" (first .).Release.Name (last .) }}
{{- end }}

{{- define "orchestrator.releaseSelector" -}}
app.kubernetes.io/name: orchestrator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "orchestrator.selector" -}}
{{ include "orchestrator.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "orchestrator.labels" -}}
{{ include "orchestrator.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
helm.sh/chart: {{ printf "orchestrator-%s" (first .).Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "orchestrator.metadata" -}}
name: {{ include "orchestrator.name" . | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "orchestrator.labels" . | nindent 2 }}
{{- end }}

{{- define "orchestrator.schedulerHost" -}}
{{ include "orchestrator.name" (list . "scheduler") }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "orchestrator.schedulerAddress" -}}
tcp://{{ include "orchestrator.schedulerHost" . }}:8786
{{- end }}

{{- define "orchestrator.tokenSecret" -}}
{{ .Values.notebook.tokenSecret | default (include "orchestrator.name" (list . "notebook")) }}
{{- end }}

{{/* (list $ path): the path within the storage, unless it is absolute or a URL. */}}
{{- define "orchestrator.place" -}}
{{- if regexMatch "^(/|[a-zA-Z][a-zA-Z0-9+.-]+://)" (last .) -}}
{{ last . }}
{{- else -}}
{{ (first .).Values.storage.url | default "/data" | trimSuffix "/" }}/{{ last . }}
{{- end }}
{{- end }}

{{- define "orchestrator.out" -}}
{{- $out := .Values.job.out | default (printf "out/%s" .Release.Name) -}}
{{ include "orchestrator.place" (list . $out) | trimSuffix "/" }}
{{- end }}

{{/* An argument or a variable's value, as it is. Kubernetes would expand $(NAME) in it. */}}
{{- define "orchestrator.literal" -}}
{{ . | replace "$" "$$" | toJson }}
{{- end }}

{{/* A path or a URL without the parts that can hold a password or a signed token. */}}
{{- define "orchestrator.public" -}}
{{ regexReplaceAll "(?s)(://).*@|\\?.*" . "${1}" }}
{{- end }}
