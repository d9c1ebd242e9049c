# A sweep as a KubeRay RayJob. No cluster has run it: see "Kubernetes" in docs/cluster.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: protosweep
spec:
  accessModes: [ReadWriteMany]
  storageClassName: replace-with-a-shared-class  # NFS, Lustre or another file system with locks
  resources:
    requests: {storage: 500Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: protosweep
spec:
  entrypoint: python -m protosweep sweep /shared/spec.yaml
  backoffLimit: 3  # each new try goes on from the home
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}  # the head only drives
      template:
        spec:
          containers:
            - name: head
              image: &image replace-with-an-image-that-has-protosweep
              env: &variables
                - {name: PROTOSWEEP_HOME, value: /shared/home}
                - {name: HF_HOME, value: /shared/models}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
              resources:
                limits: {cpu: "4", memory: 16Gi}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: protosweep}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *variables
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
            volumes: *volumes
