# For clusters that run the Dask operator. It starts a scheduler and three workers, trains the
# workflow, and removes them again. Apply storage.yaml, put flights.parquet on that volume, set the
# image, and apply this file. The manifest and the model are left in the volume's out/late.
apiVersion: v1
kind: Secret # a workflow may hold a password. Keep those out of the pods' args, which many can read.
metadata:
  name: late-workflow
stringData:
  workflow.yaml: |
    data:
      path: /data/flights.parquet
      label: late
      features: [month, day, weekday, sched_dep_time, carrier, origin, dest, distance]
      filter: [[late, "!=", null]]
    validation: {fraction: 0.2}
    params: {objective: "binary:logistic", max_depth: 8, eta: 0.2, subsample: 0.8}
    rounds: 200
    early_stopping: 10
---
# Neither Dask nor XGBoost's collective authenticates. The ranks use any port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: late
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: late}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: late}
    - from: # the operator asks the scheduler about its workers. Set its namespace here.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
      ports: [{port: 8786}, {port: 8787}]
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: late
spec:
  job:
    spec:
      # OnFailure would retry bad input for ever. To resume, delete the DaskJob and apply it again.
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: wait-for-workers # the operator starts this pod before the scheduler
          image: &image registry.example.com/orchestrator:0.2.0
          command: [python, -c]
          args:
            - |
              from distributed import Client
              with Client("tcp://late-scheduler:8786", timeout=900) as client:
                  client.wait_for_workers(3, timeout=900)
          resources: &small
            requests: {cpu: 500m, memory: 2Gi, ephemeral-storage: 2Gi}
            limits: {memory: 2Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - &scratch-mount {name: scratch, mountPath: /tmp}
      containers:
        - name: driver
          image: *image
          command: [orchestrator, train]
          args:
            - /etc/orchestrator/job/workflow.yaml
            - --out=/data/out/late
            - --store=/data/store
            - --scheduler=tcp://late-scheduler:8786
            - --workers=3
            - --json
          resources: *small
          securityContext: *container-security
          volumeMounts:
            - *scratch-mount
            - &storage-mount {name: storage, mountPath: /data}
            - {name: workflow, mountPath: /etc/orchestrator/job, readOnly: true}
      volumes:
        - &scratch {name: scratch, emptyDir: {}}
        - &storage {name: storage, persistentVolumeClaim: {claimName: late-storage}}
        - {name: workflow, secret: {secretName: late-workflow}}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *pod-security
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler]
              # XGBoost's tracker listens on the pod's address too.
              args: ["--host=[$(POD_IP)]", "--dashboard-address=*:8787"]
              env:
                - &pod-ip {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {path: /health, port: http-dashboard}
                timeoutSeconds: 10
              livenessProbe:
                httpGet: {path: /health, port: http-dashboard}
                periodSeconds: 20
                timeoutSeconds: 10
                failureThreshold: 15
              resources: *small
              securityContext: *container-security
              volumeMounts: [*scratch-mount]
          volumes: [*scratch]
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: late, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
      worker:
        replicas: 3
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *pod-security
          containers:
            - name: worker
              image: *image
              command: [dask, worker]
              args:
                - tcp://late-scheduler:8786
                - --name=$(DASK_WORKER_NAME) # set by the operator, which finds workers by it
                - --host=[$(POD_IP)]
                - --nthreads=2
                - --memory-limit=8GiB
                - --local-directory=/tmp/dask-scratch
                - --no-dashboard
                - --dashboard-address=*:8790
              env:
                - *pod-ip
                # A paused rank would stall all the others. The kernel enforces the limit.
                - {name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE, value: "False"}
                - {name: DASK_DISTRIBUTED__WORKER__MEMORY__SPILL, value: "False"}
                - {name: DASK_DISTRIBUTED__WORKER__MEMORY__TERMINATE, value: "False"}
              ports:
                - {name: http, containerPort: 8790, protocol: TCP}
              livenessProbe:
                httpGet: {path: /health, port: http}
                periodSeconds: 20
                timeoutSeconds: 10
                failureThreshold: 15
              resources:
                requests: {cpu: "2", memory: 8Gi, ephemeral-storage: 10Gi}
                limits: {memory: 8Gi}
              securityContext: *container-security
              volumeMounts: [*scratch-mount, *storage-mount]
          volumes: [*scratch, *storage]
