# An autoscaling GPU cluster on AWS: a CPU head with an MLflow server, and spot GPU workers that start from zero.
# docs/cluster.md has the steps. Replace each CHANGE-ME, then run `ray up cluster.yaml` from the project's folder.
cluster_name: wslab
max_workers: 2
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false
  # Ray adds only that the nodes may reach each other. The dashboard and MLflow are reached through SSH.
  security_group:
    GroupName: wslab
    IpPermissions:
      - {IpProtocol: tcp, FromPort: 22, ToPort: 22, IpRanges: [{CidrIp: 0.0.0.0/0}]}

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image ami-CHANGE-ME  # A Deep Learning Base AMI. Ray's default image is too old for torch.
      IamInstanceProfile: {Name: wslab-head}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g5.12xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: wslab-worker}
      MetadataOptions: *metadata
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3, Throughput: 1000, Iops: 16000, Encrypted: true}}

file_mounts:
  ~/wslab: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [".gitignore"]

setup_commands:
  - python3 -m pip install --user uv==0.14.0
  - test -d ~/venv || python3 -m uv venv --python 3.11 ~/venv
  - python3 -m uv pip install --python ~/venv/bin/python --constraint ~/wslab/constraints.txt --editable ~/wslab
  - |
    cat > ~/wslab.env <<'END'
    export PATH="$HOME/venv/bin:$PATH"
    export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off:
    export WSLAB_WORKSPACE=s3://CHANGE-ME/wslab
    export WSLAB_LOCAL_COPY_GB=300
    export MLFLOW_TRACKING_URI=http://127.0.0.1:5000 MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
    END
  - grep -q wslab.env ~/.bashrc || echo '. ~/wslab.env' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  # Only jobs' drivers talk to MLflow, and they run on the head. The lock keeps a second `ray up` from starting another.
  - >-
    . ~/wslab.env && mkdir -p ~/mlflow &&
    (MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid flock -n ~/mlflow/lock
    mlflow server --host 127.0.0.1 --port 5000 --backend-store-uri "sqlite:///$HOME/mlflow/mlflow.db"
    --artifacts-destination "$WSLAB_WORKSPACE/mlflow" >> ~/mlflow/log 2>&1 < /dev/null &)
  # It starts in the project's folder, so that a bare `ray job submit jobs/NAME.py` finds its script.
  # The label is max_workers times the GPUs of one. A job that asks for more is refused.
  - >-
    . ~/wslab.env && cd ~/wslab && ulimit -n 65536 &&
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --labels=wslab/max-gpus=8
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - . ~/wslab.env && ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
