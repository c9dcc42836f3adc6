{{/* A Job cannot be changed, so it is named by a hash of its spec. */}}

{{/* At most 63 characters, as the name becomes a label. */}}
{{- define "orchestrator.jobName" -}}
{{- $hash := print .Release.Name (include "orchestrator.jobSpec" .) | sha256sum | trunc 8 -}}
{{ .Release.Name | trunc 47 | trimAll "-." }}-{{ .Values.job.mode }}-{{ $hash }}
{{- end }}

{{/* (list $ "check"): at most 52 characters, as the names of its Jobs add 11. */}}
{{- define "orchestrator.cronJobName" -}}
{{- $release := (first .).Release.Name }}
{{- if gt (len $release) 43 }}
{{- $release = print (trunc 35 $release) (sha256sum $release | trunc 8) }}
{{- end -}}
{{ $release }}-{{ last . }}
{{- end }}

{{/* Where the Job writes its manifest. */}}
{{- define "orchestrator.jobOut" -}}
{{ include "orchestrator.out" . }}{{ if eq .Values.job.mode "replay" }}/replay{{ end }}
{{- end }}

{{/* What the Job's Secret holds besides arguments and variables. */}}
{{- define "orchestrator.jobTexts" -}}
{{- $texts := dict "out" (include "orchestrator.jobOut" .) }}
{{- with .Check }}
{{- $_ := set $texts "check" . }}
{{- end }}
{{- $_ := set $texts "wait_for_workers.py" (.Files.Get "files/wait_for_workers.py") }}
{{- if eq .Values.job.mode "train" }}
{{- $advice := "Give a workflow with --set-file job.workflow=FILE, or set job.mode to replay or none." }}
{{- $_ := set $texts "workflow.yaml" (required $advice .Values.job.workflow) }}
{{- end }}
{{- toJson $texts }}
{{- end }}

{{/* The driver's arguments that have the user's text in them. */}}
{{- define "orchestrator.jobArgList" -}}
{{- $job := .Values.job }}
{{- $args := list (print "--out=" (include "orchestrator.jobOut" .)) }}
{{- if eq $job.mode "train" }}
{{- range $key, $value := $job.tags }}
{{- $args = append $args (printf "--tag=%s=%s" $key $value) }}
{{- end }}
{{- else }}
{{- $manifest := $job.manifest | default (print (include "orchestrator.out" .) "/manifest.json") }}
{{- $paths := list }}
{{- range prepend ($job.data | default list) $manifest }}
{{- $paths = append $paths (include "orchestrator.place" (list $ .)) }}
{{- end }}
{{- if eq $job.mode "drift" }}
{{- $args = list (print (first $args) "/drift.html") }}
{{- else if eq $job.mode "validate" }}
{{- $args = list }}
{{- end }}
{{- $args = concat $paths $args }}
{{- end }}
{{- concat $args $job.extraArgs | toJson }}
{{- end }}

{{- define "orchestrator.jobSpec" -}}
{{- $job := .Values.job }}
{{- $this := list . "job" }}
{{- $resources := include "orchestrator.resources" (list $job.resources "2Gi") }}
{{- $signing := $job.signing | default dict -}}
backoffLimit: {{ int $job.retries }}
{{- with int $job.deadlineSeconds }}
activeDeadlineSeconds: {{ . }}
{{- end }}
podFailurePolicy:
  rules:
    # An eviction uses up a retry, whatever the exit code. One for a full disk would recur for ever.
    - action: Count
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
    {{- include "orchestrator.podMetadata" (list . (.Check | default "job") $pod) | nindent 4 }}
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
        resources: {{ $resources }}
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
        args:
          {{- if eq $job.mode "train" }}
          - /etc/orchestrator/job/workflow.yaml
          {{- end }}
          - {{ include "orchestrator.literal" (print "--store=" (include "orchestrator.place" (list . "store"))) }}
          - --scheduler={{ include "orchestrator.schedulerAddress" . }}
          - --workers={{ int .Values.workers.replicas }}
          {{- if not .Check }}
          - --device={{ .Values.workers.device }}
          {{- end }}
          - --json
          {{- include "orchestrator.privateArgs" $this | indent 10 }}
        env:
          {{- include "orchestrator.dataEnv" (append $this dict) | indent 10 }}
          {{- include "orchestrator.privateArgsEnv" $this | indent 10 }}
        {{- with .Values.extraEnvFrom }}
        envFrom: {{ toJson . }}
        {{- end }}
        resources: {{ $resources }}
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
        secret:
          secretName: {{ include "orchestrator.privateName" $this | quote }}
          items:
            - {key: wait_for_workers.py, path: wait_for_workers.py}
            {{- if eq $job.mode "train" }}
            - {key: workflow.yaml, path: workflow.yaml}
            {{- end }}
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
{{- $signer := $signing.signer | default (print .Release.Namespace "/" .Release.Name) -}}
- name: sign
  {{- include "orchestrator.container" . | nindent 2 }}
  command: [orchestrator, sign]
  args:
    - $(CHART_OUT)
    - --key=/etc/orchestrator/signing/private.pem
    - {{ include "orchestrator.literal" (print "--signer=" $signer) }}
  env:
    {{- include "orchestrator.dataEnv" (list . "job" dict) | indent 4 }}
    {{- include "orchestrator.privateVariable" (list (list . "job") "CHART_OUT" "out") | indent 4 }}
    {{- with $signing.passphraseKey }}
    - name: ORCHESTRATOR_KEY_PASSPHRASE
      valueFrom:
        secretKeyRef: {name: {{ toJson $signing.secret }}, key: {{ toJson . }}}
    {{- end }}
  {{- with .Values.extraEnvFrom }}
  envFrom: {{ toJson . }}
  {{- end }}
  resources: {{ include "orchestrator.resources" (list .Values.job.resources "2Gi") }}
  volumeMounts:
    {{- include "orchestrator.dataMounts" . | replace "{name: scratch," "{name: signing-scratch," | nindent 4 }}
    - {name: signing-key, mountPath: /etc/orchestrator/signing, readOnly: true}
{{- end }}
