{{- $this := list . "scheduler" -}}
{{ include "orchestrator.privateSecret" $this }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "orchestrator.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate} # two schedulers at once would split the workers between them
  selector:
    matchLabels: {{- include "orchestrator.selector" $this | nindent 6 }}
  template:
    metadata: {{- include "orchestrator.podMetadata" (append $this .Values.scheduler) | nindent 6 }}
    spec:
      {{- include "orchestrator.pod" (list . .Values.scheduler) | nindent 6 }}
      containers:
        - name: scheduler
          {{- include "orchestrator.container" . | nindent 10 }}
          command: [dask, scheduler]
          args:
            # XGBoost's tracker listens on the pod's address too, at a port that the Service lacks.
            # Dask needs the brackets for IPv6, and accepts them for IPv4.
            - --host=[$(POD_IP)]
            - --port=8786
            # This flag cannot take an IPv6 address. To glibc, * is every address of both families.
            - --dashboard-address=*:8787
            {{- include "orchestrator.privateArgs" $this | indent 12 }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- include "orchestrator.env" (append $this dict) | indent 12 }}
            {{- include "orchestrator.privateArgsEnv" $this | indent 12 }}
          ports:
            - {name: dask, containerPort: 8786}
            - {name: http, containerPort: 8787}
          {{- include "orchestrator.probes" "/health" | nindent 10 }}
          resources: {{ include "orchestrator.resources" (list .Values.scheduler.resources "1Gi") }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {{- include "orchestrator.metadata" $this | nindent 2 }}
spec:
  type: ClusterIP
  selector: {{- include "orchestrator.selector" $this | nindent 4 }}
  ports:
    - {name: tcp-dask, port: 8786, targetPort: dask}
    - {name: http, port: 8787, targetPort: http}
