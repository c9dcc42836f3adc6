apiVersion: v2
name: orchestrator
description: A Dask cluster, and a Job that trains or replays an XGBoost model on it
type: application
version: 0.2.0
appVersion: 0.2.0
# Jobs have had a pod failure policy by default since 1.26.
kubeVersion: ">=1.26.0-0"
