# Everything on an S3 server with a private certificate authority, and a scheduler that the users of
# an existing JupyterHub may reach. First:
#
#   kubectl create secret generic s3-keys --from-env-file=keys.env
#   kubectl create configmap s3-ca --from-file=ca.crt
image:
  repository: registry.example.com/orchestrator

storage:
  url: s3://models/orchestrator

s3:
  endpoint: https://minio.example.com:9000
  region: us-east-1
  secret: s3-keys # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
  ca:
    configMap: s3-ca

workers:
  replicas: 3
  scratch:
    emptyDir: {sizeLimit: 50Gi}
  resources:
    requests: {ephemeral-storage: 50Gi}

networkPolicy:
  allowToScheduler:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: jupyterhub}
      podSelector:
        matchLabels: {component: singleuser-server}

job:
  workflow: |
    data:
      path: s3://datasets/flights/*.parquet
      label: late
      features: [month, day, weekday, sched_dep_time, carrier, origin, dest, distance]
      filter: [[late, "!=", null]]
    validation: {fraction: 0.2}
    params: {objective: "binary:logistic", max_depth: 8, eta: 0.2, subsample: 0.8}
    rounds: 200
    early_stopping: 10
