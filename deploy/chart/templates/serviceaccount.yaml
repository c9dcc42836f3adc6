{{- if not .Values.serviceAccount.existing -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "orchestrator.metadata" (list . "orchestrator") | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- else if .Values.serviceAccount.annotations }}
{{- fail "serviceAccount.annotations cannot be put on serviceAccount.existing. Annotate that account yourself." }}
{{- end }}
