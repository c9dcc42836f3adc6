{{- if .Values.networkPolicy.enabled -}}
# On any port: the tracker and the ranks choose theirs afresh for each attempt.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "orchestrator.metadata" (list . "internal") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "orchestrator.releaseSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "orchestrator.releaseSelector" . | nindent 14 }}
{{- $peers := dict "scheduler" .Values.networkPolicy.allowToScheduler "notebook" .Values.networkPolicy.allowToNotebook }}
{{- $ports := dict "scheduler" (list 8786 8787) "notebook" (list 8888) }}
{{- range $component, $from := $peers }}
{{- /* A rule with an empty list of peers would admit everyone. */}}
{{- if $from }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "orchestrator.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "orchestrator.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson $from }}
      ports:
        {{- range get $ports $component }}
        - port: {{ . }}
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
