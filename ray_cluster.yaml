# An autoscaling GPU cluster on AWS, with the home and the data on one EFS file system.
# It is checked against Ray's schema, and no cloud has run it. See docs/cluster.md.
#
# Before `ray up ray_cluster.yaml`, set the region, EFS_ID and the subnet and security group that reach the file system.
cluster_name: protosweep
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No CPUs are offered to Ray, so trials run on workers and the driver keeps this node.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      SubnetIds: [subnet-REPLACE]
      SecurityGroupIds: [sg-REPLACE]
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6e.4xlarge   # one L40S, 48 GB
      # CUDA 13 builds of torch need a recent driver: set ImageId to a current Deep Learning Base AMI.
      SubnetIds: [subnet-REPLACE]
      SecurityGroupIds: [sg-REPLACE]
      InstanceMarketOptions: {MarketType: spot}   # a reclaimed node loses at most an epoch
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}

file_mounts:
  ~/protosweep: .
  ~/.ray/auth_token: ~/.ray/auth_token   # from `ray get-auth-token --generate`
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  - sudo apt-get update -qq && sudo apt-get install -y -qq nfs-common build-essential
  - >-
    EFS_ID=fs-REPLACE; sudo mkdir -p /shared;
    mountpoint -q /shared || sudo mount -t nfs4 -o nfsvers=4.1,hard,noresvport $EFS_ID.efs.us-east-1.amazonaws.com:/ /shared;
    sudo chown ubuntu /shared
  - command -v uv || pip install uv
  - cd ~/protosweep && uv sync --no-dev --extra vllm --python 3.11 && uv pip install boto3
  - >-
    grep -q PROTOSWEEP_HOME ~/.bashrc ||
    echo 'export PATH=$HOME/protosweep/.venv/bin:$PATH PROTOSWEEP_HOME=/shared/protosweep HF_HOME=/shared/huggingface
    RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --object-manager-port=8076 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
