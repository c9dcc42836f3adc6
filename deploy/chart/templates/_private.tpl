{{/*
The user's own text may hold a password: the workflow, arguments, paths and variables. Each
component has it in a Secret, to which its pods only refer. All these take (list $ "component").
*/}}

{{- define "orchestrator.privateArgList" -}}
{{- $root := first . }}
{{- if eq (last .) "job" }}
{{- include "orchestrator.jobArgList" $root }}
{{- else }}
{{- (get $root.Values (eq (last .) "worker" | ternary "workers" (last .))).extraArgs | toJson }}
{{- end }}
{{- end }}

{{- define "orchestrator.privateData" -}}
{{- $root := first . }}
{{- $data := dict }}
{{- range $at, $word := include "orchestrator.privateArgList" . | fromJsonArray }}
{{- $_ := set $data (print "argument-" $at) (b64enc $word) }}
{{- end }}
{{- range $name, $value := $root.Values.env }}
{{- $_ := set $data (print "variable-" $name) (b64enc $value) }}
{{- end }}
{{- if eq (last .) "job" }}
{{- range $name, $text := include "orchestrator.jobTexts" $root | fromJson }}
{{- $_ := set $data $name (b64enc $text) }}
{{- end }}
{{- end }}
{{- toJson $data }}
{{- end }}

{{/* Other text makes another name, and so new pods. */}}
{{- define "orchestrator.privateName" -}}
{{ include "orchestrator.name" . }}-{{ include "orchestrator.privateData" . | sha256sum | trunc 8 }}
{{- end }}

{{- define "orchestrator.privateSecret" -}}
{{- if include "orchestrator.privateData" . | fromJson -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "orchestrator.privateName" . | quote }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels: {{- include "orchestrator.labels" . | nindent 4 }}
immutable: true
data: {{ include "orchestrator.privateData" . }}
---
{{- end }}
{{- end }}

{{/* Kubernetes puts each variable's value in its place, and expands nothing inside that. */}}
{{- define "orchestrator.privateArgs" -}}
{{- range $at, $_ := include "orchestrator.privateArgList" . | fromJsonArray }}
- $(CHART_ARGUMENT_{{ $at }})
{{- end }}
{{- end }}

{{- define "orchestrator.privateArgsEnv" -}}
{{- range $at, $_ := include "orchestrator.privateArgList" . | fromJsonArray }}
{{- include "orchestrator.privateVariable" (list $ (print "CHART_ARGUMENT_" $at) (print "argument-" $at)) }}
{{- end }}
{{- end }}

{{/* (list (list $ "component") name key) */}}
{{- define "orchestrator.privateVariable" }}
- name: {{ index . 1 | toJson }}
  valueFrom:
    secretKeyRef:
      name: {{ include "orchestrator.privateName" (first .) | quote }}
      key: {{ last . | toJson }}
{{- end }}
