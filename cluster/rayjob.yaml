# One distgen command on Kubernetes, through KubeRay. Replace the words in capitals, and see docs/clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distgen
spec:
  # KubeRay submits it once every pod is ready.
  entrypoint: >-
    distgen knn s3://BUCKET/cohort.vcz --pheno s3://BUCKET/traits.tsv --test 0.2
    --cluster ray --workers 4 --scratch s3://BUCKET/scratch --out s3://BUCKET/run
  backoffLimit: 2 # A new attempt goes on from what is in --scratch.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # It runs the driver, and holds no tiles.
        object-store-memory: "2000000000"
      template:
        spec:
          serviceAccountName: SERVICE_ACCOUNT # Bound to a cloud identity that may use the bucket.
          containers:
            - name: head
              image: REGISTRY/distgen # Built from cluster/Dockerfile.
              resources:
                limits: {cpu: "4", memory: 32Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams:
          object-store-memory: "2000000000"
        template:
          spec:
            serviceAccountName: SERVICE_ACCOUNT
            containers:
              - name: worker
                image: REGISTRY/distgen
                resources:
                  limits: {cpu: "30", memory: 200Gi}
      - groupName: gpu # For a job on GPUs, give these the replicas instead.
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams:
          object-store-memory: "2000000000"
        template:
          spec:
            serviceAccountName: SERVICE_ACCOUNT
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: REGISTRY/distgen
                resources:
                  limits: {cpu: "14", memory: 56Gi, nvidia.com/gpu: "1"}
