# An autoscaling GPU cluster on AWS: a CPU head, and GPU workers that start when a job needs them.
# docs/cluster.md has the steps. Replace each CHANGE-ME, then run `ray up cluster.yaml` from the project's folder.
cluster_name: wslab
max_workers: 2
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g5.12xlarge
      BlockDeviceMappings: *disk
      # Ray creates this profile for the head, with access to S3. Workers read and write the workspace too.
      IamInstanceProfile: {Name: ray-autoscaler-v1}

file_mounts:
  ~/wslab: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [".gitignore"]

setup_commands:
  - python3 -m pip install --user uv
  - test -d ~/venv || python3 -m uv venv --python 3.11 ~/venv
  - python3 -m uv pip install --python ~/venv/bin/python --constraint ~/wslab/constraints.txt --editable ~/wslab
  - |
    cat > ~/wslab.env <<'END'
    export PATH="$HOME/venv/bin:$PATH"
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off:
    export WSLAB_WORKSPACE=s3://CHANGE-ME/wslab
    export WSLAB_CLUSTER_GPUS=8  # max_workers times the GPUs of one
    export WSLAB_LOCAL_COPY_GB=200
    END
  - grep -q wslab.env ~/.bashrc || echo '. ~/wslab.env' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# The head starts in the project's folder, so that a bare `ray job submit jobs/NAME.py` finds its script.
head_start_ray_commands:
  - >-
    . ~/wslab.env && cd ~/wslab && ulimit -n 65536 &&
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - . ~/wslab.env && ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
