# Every pod runs this one image, so that all have the same packages. Build it from deploy/images.
image:
  repository: "" # required
  tag: "" # the default is the chart's appVersion
  digest: "" # sha256:..., in place of the tag
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets

# Holds the store, in store/, and the Job's output, in out/.
storage:
  url: "" # s3://bucket/prefix. Without it, the volume below is mounted at /data.
  volume:
    existingClaim: "" # without it the chart makes a claim, which outlives the release
    size: 50Gi
    storageClass: ""
    accessModes: [ReadWriteMany]

# For storage.url, and for s3:// paths in a workflow.
s3:
  endpoint: "" # for a server other than AWS
  region: ""
  # A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and optionally AWS_SESSION_TOKEN.
  # Without it, the keys come from the service account.
  secret: ""
  ca: # a private certificate authority, in PEM form, from a ConfigMap or a Secret
    configMap: ""
    secret: ""
    key: ca.crt

serviceAccount:
  existing: "" # without it the chart makes one
  annotations: {} # of the one it makes, such as eks.amazonaws.com/role-arn

# The workflow, tags, paths, extraArgs and env reach the pods through Secrets that the chart makes.
# Unless a pod's resources name ephemeral-storage, it asks for the size that is noted beside them.
job:
  mode: train # train, replay, or none for a cluster alone
  workflow: "" # the text of a workflow file: --set-file job.workflow=late.yaml
  tags: {} # notes for the manifest
  # Paths here are relative to the storage, unless they are absolute or URLs.
  out: "" # the default is out/RELEASE. A replay writes to replay/ inside it.
  manifest: "" # what to replay. The default is the manifest in job.out.
  extraArgs: [] # more flags for the command, such as --worker-timeout=120
  signing: # a PEM private key in a Secret, with which the Job signs the manifest that it writes
    secret: ""
    key: private.pem
    passphraseKey: "" # the Secret's key for the passphrase, if the private key has one
    signer: "" # the name to sign with. The default is NAMESPACE/RELEASE.
  retries: 6 # an eviction or a preemption uses one up too
  waitSeconds: 900 # how long each attempt waits for the scheduler and all workers
  deadlineSeconds: 0 # for all attempts together; 0 is no limit
  resources: # and 2Gi of ephemeral-storage
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 2Gi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# CronJobs that check a run on new tables. Each is off without a schedule, such as "0 6 * * *".
# Their pods have the Job's retries, limits, resources, labels and placement.
monitor:
  manifest: "" # the run to check. The default is the manifest in job.out.
  timeZone: "" # of the schedules, such as Europe/Paris. The default is the cluster's.
  drift: # needs no labels, fails if something has shifted, and writes drift.html to job.out
    schedule: ""
    data: [] # files, folders, globs or URLs
    extraArgs: [] # such as --threshold=0.1
  validate: # measures the model on a labelled table
    schedule: ""
    data: []
    extraArgs: [] # such as --by=month

scheduler:
  extraArgs: []
  resources: # and 1Gi of ephemeral-storage
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 2Gi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

workers:
  replicas: 3 # one rank each
  device: cpu # cuda runs dask-cuda with one GPU in each pod, and needs the GPU image
  gpuResource: nvidia.com/gpu # or a MIG slice, such as nvidia.com/mig-1g.10gb
  mig: false # true if gpuResource is a MIG slice though its name does not say so, as on GKE
  runtimeClassName: ""
  scratch: {} # a volume source for /tmp. The default is an emptyDir.
  extraArgs: []
  # A worker has a thread for each requested CPU, and its memory limit is Dask's too.
  resources: # and 10Gi of ephemeral-storage, or 1Gi if scratch is not an emptyDir
    requests: {cpu: 2, memory: 8Gi}
    limits: {memory: 8Gi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

notebook:
  enabled: false
  tokenSecret: "" # a Secret with the key `token`. Without it the chart makes one.
  existingClaim: "" # for notebooks. The default is the storage volume, or with S3 an emptyDir.
  extraArgs: []
  resources: # and 4Gi of ephemeral-storage
    requests: {cpu: 500m, memory: 4Gi}
    limits: {memory: 4Gi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Neither Dask nor XGBoost's collective authenticates. Whoever reaches the scheduler can run code
# with the workers' keys and data, so only the release's own pods and these peers are admitted.
networkPolicy:
  enabled: true
  allowToScheduler: [] # NetworkPolicy peers: podSelector, namespaceSelector or ipBlock
  allowToNotebook: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

env: {} # NAME: text, for every pod. It overrides the chart's own settings.

# For the pods that read data: the workers, the Job and the notebook.
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []
