# Between them, these jobs state every field of the release, and leave out every default.
# PORT stands for a port on which nothing listens.
- {command: "true"}
- name: plain
  command: [echo, "no", "010", "é \" \\"]
  queue: team
  priority: -3
  image: example.org/train:1
  container: docker
  env: {EMPTY: "", VERSION: "1.10"}
  retries: 2
  timeout: 1d2h3m4.5s
  grace: 0
  preemptible: false
  checkpoints: 90
  deadline: 2 days
  alerts: http://127.0.0.1:PORT/alerts
  resources: {cpu: 250m, memory: 1500M, gpu: 0.25, licence: 2}
  secrets: {KEY: key}
  pip: [greeting==1.0]
  after: first
  after_end: second
  after_failure: third
- name: amounts
  framework: pytorch
  timeout: 0.001
  max_wait: 1h
  after: first
  roles:
    master: {command: "true", resources: {cpu: 1.001, memory: 1000001B, gpu_memory: 1.5Gi}}
    worker: {command: "true", replicas: 2, resources: {cpu: 1m, memory: 1.5Gi, gpu: 1}}
- name: data
  command: "true"
  after: first
  inputs: {words: /data/words}
  outputs: {model: "models/${MUSTER_JOB}"}
  checkpoint_store: checkpoints
  checkpoints_of: {MODEL: first}
- name: recovery
  after: first
  backoff: 1m30s
  exit_codes: {transient: [200, 78], permanent: [128-130]}
  more_memory: {factor: 1.5, max: 8G}
  watchdog: {silence: 15m, stall: 1h, progress: step, heartbeat: 30, idle_gpu: 30m}
  completion: {roles: [chief], min_failed: 2}
  "on": [{event: [hung, preempted], do: restart_job}]
  roles:
    chief: {command: "true", resources: {memory: 1Gi, gpu: 1}}
    crawl:
      command: "true"
      replicas: {min: 2, max: 4}
      completion: {min_succeeded: 1, min_failed: 2}
      "on":
        - {exit_codes: [3], do: ignore}
        - {event: lost, do: restart_task, retries: always}
        - {event: failed, do: restart_role, retries: 0, then: restart_job}
- name: recovery-defaults
  command: "true"
  replicas: {max: 3}
  resources: {memory: 1Gi}
  retries: 1
  exit_codes: {permanent: [75]}
  more_memory: {max: 2Gi}
  completion: {min_succeeded: 1}
- {name: no-exit-codes, command: "true", exit_codes: {transient: [], permanent: []}}
- {name: dialect, command: "true", dialect: slurm}
- {name: dialect-with-codes, command: "true", dialect: volcano, exit_codes: {transient: [9]}}
- name: placement
  image: example.org/train:1
  placement: spread
  select: {disk: [ssd, nvme]}
  avoid: {rack: b}
  prefer: {rack: "*"}
  tolerate: [spot]
  arch: [amd64]
  data: imagenet
  max_per: {rack: 8}
  affinity: {job: first, per: rack, required: false}
  anti_affinity: {job: second, at_most: 1}
  within: rack
  together: [ps, worker]
  roles:
    ps: {command: "true", placement: best_fit, anti_affinity: {role: ps}}
    worker:
      command: "true"
      image: example.org/worker:1
      env: {ROLE: worker}
      resources: {gpu: 1}
      gpu_model: [A100]
      affinity: {role: ps}
- {name: best-effort, command: "true", best_effort: true, prefer_within: [rack]}
- name: links
  after: first
  command: "true"
  ports: {ui: 0, lab: 8888}
  idle: 1h
  links: {ui: {}, notes: {port: lab, role: worker, index: 0, path: /lab, app: jupyter}}
- name: pods
  image: example.org/train:1
  after: first
  pod:
    namespace: vision
    service_account: trainer
    pull_secrets: [registry]
    secrets: {HF_TOKEN: hub/token}
    shared_memory: 2Gi
    ssh_keys: /root/.ssh
    ship_code: false
    replace_when_silent: false
    patch: {spec: {containers: [{name: main, securityContext: {runAsUser: 1000}}]}}
    volumes:
      /data: {claim: datasets, read_only: true}
      /keys: {secret: keys}
      /settings: {config_map: settings}
      /scratch: {scratch: 100G}
      /host: {host_path: /srv}
  roles:
    worker: {command: "true", pod: {shared_memory: 64Mi, volumes: {/own: {scratch: 1Gi}}}}
- {name: pod-defaults, command: "true", image: a, pod: {service_account: b}, after: first}
- {name: service-defaults, command: "true", ports: [http], service: true, after: first}
- name: service
  command: "true"
  after: first
  replicas: 3
  ports: [admin, grpc]
  service:
    port: grpc
    protocol: tcp
    listen: PORT
    host: 127.0.0.2
    min_available: 0
    surge: 2
    drain: 1m
    health: {every: 1.5, timeout: 2s, failures: 1, start: 1h}
- {name: checked, command: "true", ports: [http], service: {health: {path: /up}}, after: first}
- {name: count, command: "true", array: {count: 30, parallel: 2, only: "3,10-19"}, timeout: 1h}
- {name: grid, command: "true", array: {grid: {LR: ["0.10", 1e-3]}}}
- {name: list, command: "true", array: {list: [{MODEL: a, LR: 1}, {MODEL: b}]}}
- {name: schedule-defaults, command: "true", schedule: "0 0 29 2 *"}
- name: schedule
  schedule: {cron: "0 0 29 2 *", timezone: Asia/Tokyo, overlap: replace, missed: all}
  timeout: 1h
  jobs:
    - {name: prepare, command: "true", resources: {memory: 1Gi}}
    - {name: train, command: "true", after: prepare, array: 2, grace: 1m}
- name: workflow
  env: {STAGE: nightly}
  retries: 1
  jobs:
    - {name: one, command: "true", resources: {cpu: 500m}, watchdog: {silence: 1h}}
    - {name: two, command: "true", after_end: one, checkpoints_of: {MODEL: one}}
