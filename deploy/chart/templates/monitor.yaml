{{- /* Each check is the Job in another mode, so it is drawn from a copy of the values. */}}
{{- $monitor := .Values.monitor | default dict }}
{{- range $check := list "drift" "validate" }}
{{- $own := get $monitor $check | default dict }}
{{- if $own.schedule }}
{{- if not $own.data }}
{{- fail (printf "monitor.%s.schedule is set, so monitor.%s.data must name the table." $check $check) }}
{{- end }}
{{- $values := deepCopy $.Values }}
{{- $job := dict "mode" $check "manifest" ($monitor.manifest | default "") "data" $own.data }}
{{- $_ := set $job "extraArgs" ($own.extraArgs | default list) }}
{{- range $key, $value := omit $values.job "mode" "manifest" "extraArgs" "signing" }}
{{- $_ := set $job $key $value }}
{{- end }}
{{- $_ := set $values "job" $job }}
{{- $root := dict "Values" $values "Release" $.Release "Chart" $.Chart "Files" $.Files "Check" $check }}
---
{{ include "orchestrator.privateSecret" (list $root "job") }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "orchestrator.cronJobName" (list $ $check) | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "orchestrator.labels" (list $ $check) | nindent 4 }}
spec:
  schedule: {{ toJson $own.schedule }}
  {{- with $monitor.timeZone }}
  timeZone: {{ toJson . }}
  {{- end }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 3
  jobTemplate:
    metadata:
      labels: {{- include "orchestrator.labels" (list $ $check) | nindent 8 }}
    spec: {{- include "orchestrator.jobSpec" $root | nindent 6 }}
{{- end }}
{{- end }}
