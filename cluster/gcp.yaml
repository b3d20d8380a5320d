# A Ray cluster on Google Cloud. Replace the words in capitals, and see docs/clusters.md.
cluster_name: distgen
auth_mode: token
max_workers: 16

provider:
  type: gcp
  project_id: PROJECT
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false # A stopped node would keep its scratch files.

auth:
  ssh_user: ubuntu

docker:
  image: us-central1-docker.pkg.dev/PROJECT/REPOSITORY/distgen # Built from cluster/Dockerfile.
  container_name: distgen
  run_options: [--ulimit nofile=65536:65536]

initialization_commands:
  - gcloud auth configure-docker us-central1-docker.pkg.dev --quiet

# distgen uses the nodes that are up when it starts, so min_workers is the size of the job.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # It runs the driver, and holds no tiles.
    node_config:
      machineType: n2-highmem-8
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 300
            # With Docker and NVIDIA's driver, such as a Deep Learning VM image.
            sourceImage: projects/IMAGE_PROJECT/global/images/family/IMAGE_FAMILY
  cpu:
    min_workers: 4
    max_workers: 12
    resources: {CPU: 32}
    node_config:
      machineType: n2-highmem-32
      disks: *disk
      # The launcher gives an account to the head alone. Both must be able to use the bucket and pull the image.
      serviceAccounts: &account
        - email: WORKER_ACCOUNT@PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
  gpu:
    min_workers: 0 # For a job on GPUs, raise this and set that of cpu to 0.
    max_workers: 4
    resources: {CPU: 16, GPU: 1}
    node_config:
      machineType: g2-standard-16 # It comes with one L4.
      disks: *disk
      serviceAccounts: *account
      scheduling:
        - onHostMaintenance: TERMINATE

# The image holds everything.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# Each node runs one Ray, in a container of its own. Only vectors pass through the object store.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --object-store-memory=2000000000
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-store-memory=2000000000
