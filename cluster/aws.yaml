# A Ray cluster on AWS. Replace the words in capitals, and see docs/clusters.md.
cluster_name: distgen
auth_mode: token
max_workers: 16

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false # A stopped node would keep its scratch files.

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/distgen # Built from cluster/Dockerfile.
  container_name: distgen
  run_options: [--ulimit nofile=65536:65536]

# For an image in ECR.
initialization_commands:
  - aws ecr get-login-password --region us-east-1 | docker login --username AWS --password-stdin REGISTRY

# distgen uses the nodes that are up when it starts, so min_workers is the size of the job.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # It runs the driver, and holds no tiles.
    node_config:
      InstanceType: r7i.2xlarge
      ImageId: &image AMI_ID # Ubuntu with Docker and NVIDIA's driver, such as a Deep Learning Base AMI.
      IamInstanceProfile: {Name: HEAD_PROFILE} # May use the bucket, start instances and pass them their role.
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}
  cpu:
    min_workers: 4
    max_workers: 12
    resources: {}
    node_config:
      InstanceType: r7i.8xlarge
      ImageId: *image
      IamInstanceProfile: &profile {Name: WORKER_PROFILE} # May use the bucket and pull the image.
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0 # For a job on GPUs, raise this and set that of cpu to 0.
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g6e.4xlarge
      ImageId: *image
      IamInstanceProfile: *profile
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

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
