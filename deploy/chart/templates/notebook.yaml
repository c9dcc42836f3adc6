{{- if .Values.notebook.enabled }}
{{- $this := list . "notebook" }}
{{- $notebook := .Values.notebook }}
{{- $ownVolume := or $notebook.existingClaim .Values.storage.url }}
{{- $env := dict
  "DASK_SCHEDULER_ADDRESS" (include "orchestrator.schedulerAddress" .)
  "STORE" (include "orchestrator.place" (list . "store"))
}}
{{- if not $notebook.tokenSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "orchestrator.tokenSecret" .) -}}
apiVersion: v1
kind: Secret
metadata: {{- include "orchestrator.metadata" $this | nindent 2 }}
data:
  token: {{ dig "data" "token" "" $earlier | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
---
{{ include "orchestrator.privateSecret" $this }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "orchestrator.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "orchestrator.selector" $this | nindent 6 }}
  template:
    metadata: {{- include "orchestrator.podMetadata" (append $this $notebook) | nindent 6 }}
    spec:
      {{- include "orchestrator.pod" (list . $notebook) | nindent 6 }}
      containers:
        - name: notebook
          {{- include "orchestrator.container" . | nindent 10 }}
          command: [jupyter, lab]
          args:
            - --ip=*
            - --port=8888
            - --no-browser
            - --ServerApp.port_retries=0
            - --ServerApp.root_dir={{ $ownVolume | empty | ternary "/data" "/notebooks" }}
            {{- include "orchestrator.privateArgs" $this | indent 12 }}
          env:
            - name: JUPYTER_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ include "orchestrator.tokenSecret" . | toJson }}
                  key: token
            {{- include "orchestrator.dataEnv" (append $this $env) | indent 12 }}
            {{- include "orchestrator.privateArgsEnv" $this | indent 12 }}
          {{- with .Values.extraEnvFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8888}
          {{- include "orchestrator.probes" "/api" | nindent 10 }}
          resources: {{ include "orchestrator.resources" (list $notebook.resources "4Gi") }}
          volumeMounts:
            {{- include "orchestrator.dataMounts" . | nindent 12 }}
            {{- if $ownVolume }}
            - {name: notebooks, mountPath: /notebooks}
            {{- end }}
      volumes:
        {{- include "orchestrator.dataVolumes" (list . dict) | nindent 8 }}
        {{- if $notebook.existingClaim }}
        - name: notebooks
          persistentVolumeClaim: {claimName: {{ toJson $notebook.existingClaim }}}
        {{- else if $ownVolume }}
        - {name: notebooks, emptyDir: {}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "orchestrator.metadata" $this | nindent 2 }}
spec:
  type: ClusterIP
  selector: {{- include "orchestrator.selector" $this | nindent 4 }}
  ports:
    - {name: http, port: 8888, targetPort: http}
{{- end }}
