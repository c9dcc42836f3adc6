# Two dask-cuda workers with a GPU each. The data and the store are on AWS S3, with the keys of an
# IAM role for the service account.
image:
  repository: registry.example.com/orchestrator-gpu

storage:
  url: s3://models/orchestrator

s3:
  region: us-east-1

serviceAccount:
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/orchestrator

workers:
  replicas: 2
  device: cuda
  resources:
    requests: {cpu: 4, memory: 32Gi, ephemeral-storage: 40Gi}
    limits: {memory: 32Gi}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

job:
  waitSeconds: 1800 # a new GPU node is slow to arrive
  workflow: |
    data:
      path: s3://datasets/covertype/*.parquet
      label: cover_type
    validation: {fraction: 0.2}
    params: {objective: "multi:softprob", max_depth: 10}
    rounds: 300
