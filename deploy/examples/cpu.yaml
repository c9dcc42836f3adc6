# Three CPU workers and JupyterLab, on a volume that all of them mount at /data.
image:
  repository: registry.example.com/orchestrator

storage:
  volume:
    size: 100Gi
    storageClass: nfs # any class that offers ReadWriteMany

workers:
  replicas: 3
  resources:
    requests: {cpu: 4, memory: 16Gi}
    limits: {memory: 16Gi}

notebook:
  enabled: true

job:
  tags: {team: forecasting}
  workflow: |
    data:
      path: /data/flights.parquet
      label: late
      features: [month, day, weekday, sched_dep_time, carrier, origin, dest, distance]
      filter: [[late, "!=", null]]
    validation: {fraction: 0.2}
    params: {objective: "binary:logistic", max_depth: 8, eta: 0.2, subsample: 0.8}
    rounds: 200
    early_stopping: 10
