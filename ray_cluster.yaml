# An autoscaling GPU cluster on AWS, with the home and the data on one EFS file system.
# It is checked against Ray's schema and EC2's, and no cloud has run it.
#
# Fill in every REPLACE as docs/cluster.md describes. Then, in this folder: uv run --extra aws ray up ray_cluster.yaml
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
      # Without an image, Ray takes Ubuntu 18.04, whose glibc is too old for torch.
      ImageId: ami-REPLACE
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
      ImageId: ami-REPLACE
      SubnetIds: [subnet-REPLACE]
      SecurityGroupIds: [sg-REPLACE]
      InstanceMarketOptions: {MarketType: spot}   # a reclaimed node loses at most an epoch
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}

# `ray up` also sends its authentication token to every node.
file_mounts:
  ~/protosweep: .
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  # A new node may still be installing its own updates, which hold apt's locks.
  - for attempt in $(seq 60); do sudo apt-get update -qq && break; sleep 10; done
  - sudo DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq nfs-common build-essential python3-venv
  - >-
    sudo mkdir -p /shared && { mountpoint -q /shared ||
    sudo mount -t nfs4 -o nfsvers=4.1,hard,noresvport fs-REPLACE.efs.us-east-1.amazonaws.com:/ /shared; } &&
    sudo chown ubuntu /shared
  # Ubuntu refuses pip outside a virtual environment.
  - /usr/bin/python3 -m venv ~/uv && ~/uv/bin/pip install --quiet uv==0.13.15
  # A worker joins only with the head's versions of Python and Ray, so everything is pinned.
  - test -x ~/venv/bin/python || ~/uv/bin/uv venv --managed-python --python 3.11.18 ~/venv
  - >-
    cd ~/protosweep && ~/uv/bin/uv pip install --python ~/venv/bin/python --compile-bytecode
    --constraint constraints.txt --editable '.[vllm,aws]'
  - >-
    grep -q PROTOSWEEP_HOME ~/.bashrc ||
    echo 'export PATH=$HOME/venv/bin:$PATH PROTOSWEEP_HOME=/shared/protosweep HF_HOME=/shared/huggingface
    RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' >> ~/.bashrc

# Ray's default here is a bare `pip install boto3`, which Ubuntu refuses. The `aws` extra has boto3.
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
