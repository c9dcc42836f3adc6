{{- $volume := .Values.storage.volume }}
{{- if not (or .Values.storage.url $volume.existingClaim) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "orchestrator.metadata" (list . "storage") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # it holds the manifests and models
spec:
  accessModes: {{ toJson $volume.accessModes }}
  {{- with $volume.storageClass }}
  storageClassName: {{ toJson . }}
  {{- end }}
  resources:
    requests:
      storage: {{ toJson $volume.size }}
{{- end }}
