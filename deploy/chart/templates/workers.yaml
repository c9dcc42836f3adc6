{{- $this := list . "worker" }}
{{- $workers := .Values.workers }}
{{- $cuda := eq $workers.device "cuda" }}
{{- /* dask-cuda and Dask's monitor ask for the whole card's memory, which a slice may not do. */}}
{{- $mig := and $cuda (or $workers.mig (contains "/mig-" $workers.gpuResource)) }}
{{- $spoolsOnNode := or (empty $workers.scratch) (hasKey $workers.scratch "emptyDir") }}
{{- $resources := deepCopy $workers.resources }}
{{- if $cuda }}
{{- $_ := set $resources.limits $workers.gpuResource 1 }}
{{- end }}
{{- /*
A paused rank would stall all the others. Dask also counts the mapped pages of a disk cache as
memory in use, so it neither spills nor kills by that measure: the kernel enforces the limit.
*/}}
{{- $env := dict }}
{{- if $mig }}
{{- $_ := set $env "DASK_DISTRIBUTED__DIAGNOSTICS__NVML" "False" }}
{{- end }}
{{- range list "PAUSE" "SPILL" "TERMINATE" }}
{{- $_ := set $env (print "DASK_DISTRIBUTED__WORKER__MEMORY__" .) "False" }}
{{- end -}}
{{ include "orchestrator.privateSecret" $this }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "orchestrator.metadata" $this | nindent 2 }}
spec:
  replicas: {{ int $workers.replicas }}
  strategy: {type: Recreate} # ranks must not mix two images, and there may be no spare GPU
  selector:
    matchLabels: {{- include "orchestrator.selector" $this | nindent 6 }}
  template:
    metadata: {{- include "orchestrator.podMetadata" (append $this $workers) | nindent 6 }}
    spec:
      {{- include "orchestrator.pod" (list . $workers) | nindent 6 }}
      containers:
        - name: worker
          {{- include "orchestrator.container" . | nindent 10 }}
          command: {{ and $cuda (not $mig) | ternary "[dask, cuda, worker]" "[dask, worker]" }}
          args:
            - {{ include "orchestrator.schedulerAddress" . }}
            - --name=$(POD_NAME)
            - --host=[$(POD_IP)]
            - --nthreads=$(CPU_REQUEST)
            - --memory-limit=$(MEMORY_LIMIT)
            - --local-directory=/tmp/dask-scratch
            - --death-timeout=300
            - --no-dashboard
            - --dashboard-address=*:8790
            {{- include "orchestrator.privateArgs" $this | indent 12 }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: CPU_REQUEST
              valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: "1"}}
            - name: MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
            {{- include "orchestrator.dataEnv" (append $this $env) | indent 12 }}
            {{- include "orchestrator.privateArgsEnv" $this | indent 12 }}
          {{- with .Values.extraEnvFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8790}
          {{- include "orchestrator.probes" "/health" | nindent 10 }}
          resources: {{ include "orchestrator.resources" (list $resources ($spoolsOnNode | ternary "10Gi" "1Gi")) }}
          volumeMounts:
            {{- include "orchestrator.dataMounts" . | nindent 12 }}
            {{- if $cuda }}
            - {name: shared-memory, mountPath: /dev/shm}
            {{- end }}
      volumes:
        {{- include "orchestrator.dataVolumes" (list . $workers.scratch) | nindent 8 }}
        {{- if $cuda }}
        # NCCL can need more than the 64 MB that a container gets.
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
        {{- end }}
