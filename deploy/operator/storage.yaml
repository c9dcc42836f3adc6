# The volume of job.yaml. It outlives each job, with the data and the store. Set its class.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: late-storage
spec:
  accessModes: [ReadWriteMany]
  storageClassName: nfs
  resources:
    requests: {storage: 50Gi}
