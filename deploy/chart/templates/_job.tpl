{{/* The Job's files and spec. Both are immutable, so each is named by a hash of itself. */}}

{{- define "orchestrator.jobFiles" -}}
wait_for_workers.py: {{ .Files.Get "files/wait_for_workers.py" | toJson }}
{{- if eq .Values.job.mode "train" }}
{{- $advice := "Give a workflow with --set-file job.workflow=FILE, or set job.mode to replay or none." }}
workflow.yaml: {{ required $advice .Values.job.workflow | toJson }}
{{- end }}
{{- end }}

{{/* (list $ content): at most 63 characters, as a Job's name becomes a label. */}}
{{- define "orchestrator.hashedName" -}}
{{- $root := first . }}
{{- $hash := print $root.Release.Name (last .) | sha256sum | trunc 8 -}}
{{ $root.Release.Name | trunc 47 | trimAll "-." }}-{{ $root.Values.job.mode }}-{{ $hash }}
{{- end }}

{{- define "orchestrator.jobFilesName" -}}
{{ include "orchestrator.hashedName" (list . (include "orchestrator.jobFiles" .)) }}
{{- end }}

{{- define "orchestrator.jobName" -}}
{{ include "orchestrator.hashedName" (list . (include "orchestrator.jobSpec" .)) }}
{{- end }}

{{- define "orchestrator.jobArgs" -}}
{{- $job := .Values.job }}
{{- $out := include "orchestrator.out" . }}
{{- $args := list }}
{{- if eq $job.mode "train" }}
{{- $args = list "/etc/orchestrator/job/workflow.yaml" (print "--out=" $out) }}
{{- range $key, $value := $job.tags }}
{{- $args = append $args (printf "--tag=%s=%s" $key $value) }}
{{- end }}
{{- else }}
{{- $manifest := $job.manifest | default (print $out "/manifest.json") }}
{{- $args = list (include "orchestrator.place" (list . $manifest)) (print "--out=" $out "/replay") }}
{{- end }}
{{- $where := list
  (print "--store=" (include "orchestrator.place" (list . "store")))
  (print "--scheduler=" (include "orchestrator.schedulerAddress" .))
  (print "--workers=" (int .Values.workers.replicas))
  (print "--device=" .Values.workers.device)
}}
{{- include "orchestrator.literals" (concat $args $where (list "--json") $job.extraArgs) }}
{{- end }}

{{- define "orchestrator.jobSpec" -}}
{{- $job := .Values.job }}
{{- $signing := $job.signing | default dict -}}
backoffLimit: {{ int $job.retries }}
{{- with int $job.deadlineSeconds }}
activeDeadlineSeconds: {{ . }}
{{- end }}
podFailurePolicy:
  rules:
    # An eviction or a preemption is not the run's fault, and uses up no retry.
    - action: Ignore
      onPodConditions:
        - {type: DisruptionTarget, status: "True"}
    # A difference, a divergence or bad input would only happen again.
    - action: FailJob
      onExitCodes: {containerName: driver, operator: In, values: [1, 2]}
    {{- if $signing.secret }}
    - action: FailJob
      onExitCodes: {containerName: sign, operator: In, values: [1, 2]}
    {{- end }}
template:
  metadata:
    {{- $annotations := dict "kubectl.kubernetes.io/default-container" "driver" }}
    {{- $pod := dict "podLabels" $job.podLabels "podAnnotations" (merge $annotations $job.podAnnotations) }}
    {{- include "orchestrator.podMetadata" (list . "job" $pod) | nindent 4 }}
  spec:
    {{- include "orchestrator.pod" (list . $job) | nindent 4 }}
    restartPolicy: Never
    initContainers:
      - name: wait-for-workers
        {{- include "orchestrator.container" . | nindent 8 }}
        command: [python, /etc/orchestrator/job/wait_for_workers.py]
        args:
          - http://{{ include "orchestrator.schedulerHost" . }}:8787
          - {{ int .Values.workers.replicas | quote }}
          - {{ int $job.waitSeconds | quote }}
        resources: {{ toJson $job.resources }}
        volumeMounts:
          - {name: scratch, mountPath: /tmp}
          - {name: job, mountPath: /etc/orchestrator/job, readOnly: true}
    {{- /* The driver unpickles what workers send, so the key is for a container after it. */}}
    {{- if not $signing.secret }}
    containers:
    {{- end }}
      - name: driver
        {{- include "orchestrator.container" . | nindent 8 }}
        command: [orchestrator, {{ $job.mode }}]
        args: {{- include "orchestrator.jobArgs" . | indent 10 }}
        env: {{- include "orchestrator.dataEnv" (list . dict) | indent 10 }}
        {{- with .Values.extraEnvFrom }}
        envFrom: {{ toJson . }}
        {{- end }}
        resources: {{ toJson $job.resources }}
        volumeMounts:
          {{- include "orchestrator.dataMounts" . | nindent 10 }}
          - {name: job, mountPath: /etc/orchestrator/job, readOnly: true}
    {{- if $signing.secret }}
    containers:
      {{- include "orchestrator.signer" . | nindent 6 }}
    {{- end }}
    volumes:
      {{- include "orchestrator.dataVolumes" (list . dict) | nindent 6 }}
      - name: job
        configMap:
          name: {{ include "orchestrator.jobFilesName" . | quote }}
      {{- if $signing.secret }}
      - {name: signing-scratch, emptyDir: {}}
      - name: signing-key
        secret:
          secretName: {{ toJson $signing.secret }}
          defaultMode: 0440
          items:
            - {key: {{ $signing.key | default "private.pem" | toJson }}, path: private.pem}
      {{- end }}
{{- end }}

{{/* It has a /tmp of its own, since Python and numba load what they find in their home. */}}
{{- define "orchestrator.signer" -}}
{{- $signing := .Values.job.signing }}
{{- $out := print (include "orchestrator.out" .) (eq .Values.job.mode "replay" | ternary "/replay" "") }}
{{- $signer := $signing.signer | default (print .Release.Namespace "/" .Release.Name) }}
{{- $args := list $out "--key=/etc/orchestrator/signing/private.pem" (print "--signer=" $signer) -}}
- name: sign
  {{- include "orchestrator.container" . | nindent 2 }}
  command: [orchestrator, sign]
  args: {{- include "orchestrator.literals" $args | indent 4 }}
  env: {{- include "orchestrator.dataEnv" (list . dict) | indent 4 }}
    {{- with $signing.passphraseKey }}
    - name: ORCHESTRATOR_KEY_PASSPHRASE
      valueFrom:
        secretKeyRef: {name: {{ toJson $signing.secret }}, key: {{ toJson . }}}
    {{- end }}
  {{- with .Values.extraEnvFrom }}
  envFrom: {{ toJson . }}
  {{- end }}
  resources: {{ toJson .Values.job.resources }}
  volumeMounts:
    {{- include "orchestrator.dataMounts" . | replace "{name: scratch," "{name: signing-scratch," | nindent 4 }}
    - {name: signing-key, mountPath: /etc/orchestrator/signing, readOnly: true}
{{- end }}
