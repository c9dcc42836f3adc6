{{- if ne .Values.job.mode "none" -}}
{{ include "orchestrator.privateSecret" (list . "job") }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "orchestrator.jobName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "orchestrator.labels" (list . "job") | nindent 4 }}
spec: {{- include "orchestrator.jobSpec" . | nindent 2 }}
{{- end }}
