{{/* What the pods that read data have: the storage, S3 keys and the user's own volumes. */}}

{{/* (list $ "component" settings) */}}
{{- define "orchestrator.dataEnv" -}}
{{- $s3 := (first .).Values.s3 }}
{{- /* With no keys of its own, a pod would otherwise borrow its node's. */}}
{{- $env := merge (dict "AWS_EC2_METADATA_DISABLED" "true") (last .) }}
{{- with $s3.endpoint }}
{{- $_ := set $env "AWS_ENDPOINT_URL" . }}
{{- end }}
{{- with $s3.region }}
{{- $_ := merge $env (dict "AWS_REGION" . "AWS_DEFAULT_REGION" .) }}
{{- end }}
{{- if or $s3.ca.configMap $s3.ca.secret }}
{{- $_ := set $env "AWS_CA_BUNDLE" "/etc/orchestrator/ca/ca.crt" }}
{{- end }}
{{- include "orchestrator.env" (append (initial .) $env) }}
{{- if $s3.secret }}
{{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" "AWS_SESSION_TOKEN" }}
- name: {{ . }}
  valueFrom:
    secretKeyRef:
      name: {{ toJson $s3.secret }}
      key: {{ . }}
      optional: {{ eq . "AWS_SESSION_TOKEN" }}
{{- end }}
{{- end }}
{{- end }}

{{- define "orchestrator.dataMounts" -}}
- {name: scratch, mountPath: /tmp}
{{- if not .Values.storage.url }}
- {name: storage, mountPath: /data}
{{- end }}
{{- if or .Values.s3.ca.configMap .Values.s3.ca.secret }}
- {name: ca, mountPath: /etc/orchestrator/ca, readOnly: true}
{{- end }}
{{- range .Values.extraVolumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* (list $ scratch) */}}
{{- define "orchestrator.dataVolumes" -}}
{{- $values := (first .).Values -}}
- {{ last . | default (dict "emptyDir" dict) | merge (dict "name" "scratch") | toJson }}
{{- if not $values.storage.url }}
{{- $own := include "orchestrator.name" (list (first .) "storage") }}
- name: storage
  persistentVolumeClaim:
    claimName: {{ $values.storage.volume.existingClaim | default $own | toJson }}
{{- end }}
{{- with $values.s3.ca }}
{{- if and .configMap .secret }}
{{- fail "Set s3.ca.configMap or s3.ca.secret, not both." }}
{{- else if or .configMap .secret }}
- name: ca
  {{- if .configMap }}
  configMap:
    name: {{ toJson .configMap }}
  {{- else }}
  secret:
    secretName: {{ toJson .secret }}
  {{- end }}
    items:
      - {key: {{ toJson .key }}, path: ca.crt}
{{- end }}
{{- end }}
{{- range $values.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end }}
