{{- if ne .Values.job.mode "none" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "orchestrator.jobFilesName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "orchestrator.labels" (list . "job") | nindent 4 }}
immutable: true
data: {{- include "orchestrator.jobFiles" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "orchestrator.jobName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "orchestrator.labels" (list . "job") | nindent 4 }}
spec: {{- include "orchestrator.jobSpec" . | nindent 2 }}
{{- end }}
