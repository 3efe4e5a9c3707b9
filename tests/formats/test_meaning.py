"""What other systems' fields come to in Muster's: sizes, units, defaults and policies."""

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization

from muster.cli.files.submarine import job as submarine
from muster.formats.importers.spark import from_application
from muster.model.auth.permissions import Permissions
from muster.model.errors import InvalidInput
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import Submitter
from tests.support import manifests as m

MIB, GIB = 2**20, 2**30


def fields(*documents):
    m.converted(*documents)
    return m.read(*documents).job.data


def queues(*documents):
    return QueueConfig.parse(m.read(*documents).only_queues().data)


def sizes(job):
    return {name: (role.replicas.min, role.replicas.max) for name, role in job.roles.items()}


def pod_fields(spec=None, **container):
    return fields(m.batch(m.template(spec=spec, **container)))


@pytest.mark.parametrize(
    ("spec", "own", "expected"),
    [
        ({}, {}, {"ps": (2, 2), "worker": (6, 6)}),
        ({"minAvailable": 0}, {"minAvailable": 3}, {"ps": (2, 2), "worker": (3, 6)}),
        ({"minAvailable": 6}, {"minAvailable": 3}, {"ps": (2, 2), "worker": (4, 6)}),
        ({"minAvailable": 2}, {"minAvailable": 3}, {"ps": (1, 2), "worker": (1, 6)}),
        ({"minAvailable": 2, "plugins": {"tensorflow": []}}, {}, {"ps": (2, 2), "worker": (6, 6)}),
    ],
)
def test_volcanos_gang_is_its_min_available(spec, own, expected):
    job = m.volcano(m.task("ps", 2), m.task("worker", 6, **own), m.task("none", 0), **spec)
    assert sizes(m.converted(job)) == expected


def test_a_volcano_tasks_policies_come_before_the_jobs():
    own = [{"exitCode": 3, "action": "RestartPod"}]
    shared = [{"events": ["PodFailed", "PodEvicted"], "action": "TerminateJob"}]

    job = fields(m.volcano(m.task("worker", 2, policies=own), policies=shared, maxRetry=4))

    assert job["retries"] == 3
    assert job["on"] == [
        {"exit_codes": 3, "do": "restart_task"},
        {"event": "failed", "do": "fail"},
        {"event": "lost", "do": "fail"},
        {"event": "preempted", "do": "fail"},
    ]


def test_volcanos_plugins_reach_the_roles_that_they_name():
    tasks = m.task("w", 2), m.task("m"), m.task("log")
    flags = ["--master=m", "--worker=w"]

    job = m.converted(m.volcano(*tasks, plugins={"mpi": flags, "pytorch": [*flags, "--port=7"]}))

    assert list(job.roles) == ["m", "w", "log"]
    assert job.roles["m"].env["MPI_HOST"] == "$(MUSTER_HOSTS_W)"
    assert (job.roles["w"].env["WORLD_SIZE"], job.roles["w"].env["MASTER_PORT"]) == ("3", "7")
    assert (job.roles["log"].env, job.pod.ssh_keys) == ({}, "/root/.ssh")


def test_a_jobs_ssh_keys_are_a_pair_that_every_server_makes_alike():
    dialects = pytest.importorskip("muster.backends.kubernetes.pods.dialects")
    keys = dialects._ssh("key")

    private = serialization.load_ssh_private_key(keys["id_rsa"].encode(), None)

    assert private.public_key() == serialization.load_ssh_public_key(
        keys["authorized_keys"].encode()
    )
    assert (
        dialects._ssh("key")["id_rsa.pub"]
        == keys["id_rsa.pub"]
        != dialects._ssh("other")["id_rsa.pub"]
    )


def test_volcanos_guarantee_is_never_lent_and_its_flat_names_still_work():
    amounts = {"deserved": {"nvidia.com/gpu": 8}, "guarantee": {"resource": {"cpu": "2"}}}
    child = m.volcano_queue(
        "vision", parent="lab", weight=3, capability={"memory": "4Gi"}, **amounts
    )

    config = queues(child, m.volcano_queue("lab"), m.volcano_queue("default"))

    vision = config.queues[0].queues[0]
    assert (vision.kept, vision.guaranteed) == ({"cpu": 2000}, {"gpu": 8000})
    assert (vision.max, vision.weight) == ({"memory": 4 * GIB}, 3)
    assert [rule.queue for rule in config.rules] == ["default"]
    config = QueueConfig.parse(config.dump() | {"access": {"submitters": {"users": "*"}}})
    job = m.converted(m.volcano(m.task("a"), queue="vision"))
    assert Permissions(Submitter("ann"), config).authorize(job).queue == "lab.vision"


YUNIKORN = """\
apiVersion: v1
kind: ConfigMap
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules:
          - {name: provided}
          - name: user
            create: true
            parent: {name: fixed, value: root.people}
            filter: {users: [bo], groups: [staff]}
        queues:
          - name: root
            adminacl: " ops"
            queues:
              - name: Vision
                submitacl: "ana,li team"
                maxapplications: 40
                properties: {application.sort.policy: fair, priority.offset: "10"}
                resources:
                  guaranteed: {vcore: 64, nvidia.com/gpu: 8}
                  max: {vcore: 256500m, memory: 1Ti}
                limits:
                  - {users: ["*"], maxapplications: 5}
                  - {groups: [interns], maxresources: {nvidia.com/gpu: 2}}
              - name: people
                parent: true
                submitacl: " staff"
                resources: {guaranteed: {nvidia.com/gpu: 2}}
                childtemplate: {resources: {max: {vcore: 8}}}
"""


def test_yunikorns_guarantee_is_lent_and_its_limits_rules_and_acls_carry_over():
    config = queues(YUNIKORN)

    vision, people = config.queues
    assert m.warned(YUNIKORN) == {}
    assert (vision.guaranteed, vision.kept) == ({"cpu": 64_000, "gpu": 8000}, {})
    assert (vision.max, vision.max_running) == ({"cpu": 256_500, "memory": 2**40}, 40)
    assert (vision.weight, people.weight, vision.priority) == (4, 1, 10)
    assert (config.order, vision.order, people.template.max) == ("priority", "fair", {"cpu": 8000})
    assert (vision.per_user.max_running, vision.groups["interns"].max) == (5, {"gpu": 2000})
    job = m.converted(m.batch())
    assert Permissions(Submitter("cy", ("staff",)), config).authorize(job).queue == "people.cy"
    levels = [Permissions(Submitter(*who), config) for who in (("li",), ("x", ("ops",)), ("x",))]
    assert [str(permissions.level("vision")) for permissions in levels] == [
        "submitter",
        "admin",
        "none",
    ]
    assert not levels[2].submits_anywhere
    assert not levels[1].is_admin  # of the whole server


def test_an_error_inside_yunikorns_config_map_has_the_line_of_the_outer_file():
    document = m.read(YUNIKORN.replace("vcore: 64", "vcore: 640")).queues
    with (
        pytest.raises(InvalidInput, match=r"file:22: .*guaranteed.vcore: 640 CPUs"),
        document.locating(),
    ):
        QueueConfig.parse(document.data)


def test_a_pods_resources_variables_and_volumes_become_musters_own_where_they_can():
    resources = {
        "requests": {"memory": "1Gi"},
        "limits": {"memory": "2Gi", "cpu": 2, "nvidia.com/gpu": 1},
    }
    secret = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}
    env = [{"name": "A", "value": "010"}, secret, {"name": "URL", "value": "x/$(KEY)"}]
    volumes = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "sets"}},
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}},
    ]
    mounts = [
        {"name": "data", "mountPath": "/d", "readOnly": True},
        {"name": "shm", "mountPath": "/dev/shm"},
    ]

    job = pod_fields({"volumes": volumes}, resources=resources, env=env, volumeMounts=mounts)

    assert (job["resources"], job["env"]) == ({"memory": "1Gi", "cpu": 2, "gpu": 1}, {"A": "010"})
    main = {"name": "main", "env": env[2:], "resources": {"limits": {"memory": "2Gi"}}}
    assert job["pod"] == {
        "ship_code": False,
        "volumes": {"/d": {"claim": "sets", "read_only": True}},
        "secrets": {"KEY": "hub/token"},
        "shared_memory": "1Gi",
        "patch": {"spec": {"containers": [main]}},
    }


def test_a_pods_affinity_is_kept_or_refused():
    def required(kind, value):
        return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": value}}}

    rules = [
        {"key": "zone", "operator": "In", "values": ["a", "b"]},
        {"key": "spot", "operator": "DoesNotExist"},
    ]
    spec = required("nodeAffinity", {"nodeSelectorTerms": [{"matchExpressions": rules}]})
    job = pod_fields(spec | {"tolerations": [{"key": "gpu", "value": "big"}]})
    assert (job["select"], job["avoid"], job["tolerate"]) == (
        {"zone": ["a", "b"]},
        {"spot": "*"},
        ["gpu=big"],
    )

    def apart_from(labels):
        term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
        return required("podAntiAffinity", [term])

    assert pod_fields(apart_from({"job-name": "job"}))["max_per"] == {"node": 1}
    another = pod_fields(apart_from({"job-name": "another"}))
    assert another["anti_affinity"] == [{"job": "another", "per": "node"}]
    assert pod_fields(apart_from({"app": "db"}))["pod"]["patch"]["spec"] == apart_from(
        {"app": "db"}
    )


def test_a_jobs_pods_are_a_gang_if_they_run_at_once_and_otherwise_an_array():
    assert fields(m.batch())["retries"] == 6
    assert fields(m.batch(parallelism=9, completions=4))["replicas"] == 4
    assert fields(m.batch(completions=4))["array"] == {"count": 4, "parallel": 1}


def test_a_host_name_that_is_written_out_leads_to_the_task():
    pod = m.template(
        "a job-0.peers:1 http://job-1.peers.ns.svc/x /job-0.peers", spec={"subdomain": "peers"}
    )

    job = fields(m.batch(pod, completionMode="Indexed", completions=2, parallelism=2))

    first, second = "$(MUSTER_HOSTS_WORKER[0])", "$(MUSTER_HOSTS_WORKER[1])"
    assert job["command"][2] == f"a {first}:1 http://{second}/x /job-0.peers"


@pytest.mark.parametrize(
    ("spec", "schedule"),
    [
        ({"schedule": "0 1 * * ?"}, {"cron": "0 1 * * *", "overlap": "allow"}),
        (
            {"schedule": "@every 2h", "concurrencyPolicy": "Forbid"},
            {"cron": "0 */2 * * *", "overlap": "skip"},
        ),
        (
            {"schedule": "CRON_TZ=Asia/Tokyo @daily", "startingDeadlineSeconds": 60},
            {"cron": "@daily", "timezone": "Asia/Tokyo", "overlap": "allow", "missed": "skip"},
        ),
    ],
)
def test_a_cron_job_keeps_its_times_and_its_defaults(spec, schedule):
    cron = m.manifest("batch/v1", "CronJob", "a", jobTemplate={"spec": m.batch()["spec"]}, **spec)
    assert fields(cron)["schedule"] == schedule


def test_kubeflows_defaults_differ_by_kind():
    two = {"Master": m.replica(), "Worker": m.replica(3)}
    pytorch = m.converted(
        m.kubeflow("PyTorchJob", two, runPolicy={"backoffLimit": 4}, nprocPerNode="8")
    )
    tensorflow = m.converted(m.kubeflow("TFJob", two, runPolicy={"backoffLimit": 4}))
    policy = {"minReplicas": 2, "maxReplicas": 5}
    elastic = m.converted(m.kubeflow("PyTorchJob", {"Worker": m.replica(3)}, elasticPolicy=policy))

    assert (pytorch.retries, tensorflow.retries) == (4, 0)
    assert (pytorch.completion.roles, pytorch.env) == (("master",), {"PET_NPROC_PER_NODE": "8"})
    assert sizes(elastic) == {"worker": (2, 5)}


def test_sparks_sizes_are_javas_and_have_its_overhead():
    executor = {"instances": 3, "cores": 4, "coreRequest": "500m", "memory": "10g"}
    settings = {"spark.driver.memory": "2048", "spark.sql.ansi.enabled": "true"}
    retry = {"type": "OnFailure", "onFailureRetries": 2}
    application = m.spark(executor=executor, sparkConf=settings, restartPolicy=retry, arguments=[1])

    job = m.converted(application)
    python = m.converted(m.spark(executor=executor, mainApplicationFile="s3a://b/app.py"))

    daemon = 384 * MIB
    assert job.roles["executor"].resources == {"cpu": 500, "memory": 11 * GIB + daemon}
    assert python.roles["executor"].resources["memory"] == 14 * GIB + daemon
    assert job.roles["driver"].resources["memory"] == 2 * GIB + 384 * MIB + daemon
    assert (sizes(job)["executor"], job.retries) == ((3, 3), 2)
    command = job.roles["driver"].command
    assert {"spark.executor.cores=4", "spark.sql.ansi.enabled=true"} < set(command)
    assert command[-2:] == ("/app.jar", "1")
    assert from_application(application).job.data == fields(application)


def test_an_executor_counts_its_heap_its_overhead_and_pysparks_memory():
    executor = {"memory": "4g", "memoryOverhead": "512m"}
    settings = {"spark.executor.pyspark.memory": "1g"}

    job = m.converted(m.spark(mainApplicationFile="a.py", executor=executor, sparkConf=settings))

    assert job.roles["executor"].resources["memory"] == 5632 * MIB + 384 * MIB  # the worker daemon


def test_gpus_that_only_sparks_settings_state_are_requested():
    settings = {"spark.executor.resource.gpu.amount": "2", "spark.task.resource.gpu.amount": "1"}
    job = m.converted(m.spark(sparkConf=settings))
    assert job.roles["executor"].resources["gpu"] == 2000
    assert {f"{key}={value}" for key, value in settings.items()} <= {*job.roles["driver"].command}


def test_a_spark_pod_template_lies_under_the_drivers_own_fields():
    main = {"name": "spark-kubernetes-driver", "env": [{"name": n, "value": "1"} for n in "AB"]}
    template = {"spec": {"containers": [main], "nodeSelector": {"pool": "a"}}}

    job = m.converted(m.spark(driver={"template": template, "env": [{"name": "B", "value": "2"}]}))

    assert (job.roles["driver"].env, job.roles["driver"].select) == (
        {"A": "1", "B": "2"},
        {"pool": "a"},
    )


@pytest.mark.parametrize(
    ("directives", "expected"),
    [
        ("--time=90", {"timeout": "1h30m"}),
        ("-t 10:30", {"timeout": "10m30s"}),
        ("-t 2-3", {"timeout": "2d3h"}),
        ("--time 1-02:03:04 # a day", {"timeout": "1d2h3m4s"}),
        ("--mem=500 -c4", {"resources": {"cpu": 4, "memory": "500Mi"}}),
        ("-n 2 -c 3 --mem-per-cpu=2G", {"resources": {"cpu": 6, "memory": "12Gi"}}),
        ("--gres=gpu:a100:2", {"resources": {"cpu": 1, "gpu": 2}, "gpu_model": "a100"}),
        ("--gres gpu", {"resources": {"cpu": 1, "gpu": 1}}),
        ("-n 2 --gpus-per-task=2", {"resources": {"cpu": 2, "gpu": 4}}),
        ("-a 0-9%3", {"array": {"count": 10, "parallel": 3}}),
        (
            "-p gpu -d afterok:a:b,afterany:c",
            {"queue": "gpu", "after": ["a", "b"], "after_end": ["c"]},
        ),
        ("-x n[08-09],login", {"avoid": {"node": ["n08", "n09", "login"]}}),
    ],
)
def test_sbatch_directives_have_slurms_units(directives, expected):
    job = fields(f"#!/bin/bash\r\n#SBATCH {directives}\r\n\r\nhostname\r\n")
    assert {key: job[key] for key in expected} == expected
    assert job["command"] == ["<script>", f"#!/bin/bash\n#SBATCH {directives}\n\nhostname\n"]


def test_an_sbatch_directive_that_has_no_effect_is_named():
    script = (
        "#!/bin/sh\n#SBATCH --mail-type=END --hint=nomultithread\n##SBATCH -N 9\ntrue\n#SBATCH -N 2"
    )
    assert list(m.warned(script)) == ["--mail-type", "--hint", "#SBATCH"]
    assert m.converted(script).max_tasks == 1
    with pytest.raises(InvalidInput, match="file:2: --hold: cannot be honoured"):
        m.read("#!/bin/sh\n#SBATCH --hold\ntrue")


def submarine_job(flags, *more):
    arguments = [
        "run",
        "--dry-run",
        "--worker_launch_cmd",
        "t %saved_model_path%",
        *flags.split(),
        *more,
    ]
    return m.converted(CliRunner().invoke(submarine, arguments, catch_exceptions=False).stdout)


def test_submarines_workers_include_the_master_and_its_sizes_are_binary():
    job = submarine_job(
        "--name a --num_workers 3 --worker_resources memory=8G,vcores=2,gpu=2 --docker_image a "
        "--checkpoint_path /c --tensorboard --tensorboard_docker_image b "
        "--quicklink Notebook_UI=http://worker-1:8080"
    )

    assert sizes(job) == {"master": (1, 1), "worker": (2, 2), "tensorboard": (1, 1)}
    assert job.roles["worker"].resources == {"memory": 8 * GIB, "cpu": 2000, "gpu": 2000}
    assert (job.roles["master"].command, job.completion.roles) == ("t /c", ("master",))
    assert (job.image, job.roles["tensorboard"].image) == ("a", "b")
    link = job.links["notebook-ui"]
    assert (link.role, link.index, job.roles["worker"].ports[link.port]) == ("worker", 1, 8080)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--name a", "--worker_resources: is required"),
        ("--worker_resources vcores=1", "--name: is required"),
        ("--name a --worker_resources memory=8Q", "--worker_resources: 'memory=8Q' is not like"),
        ("--name a --worker_resources vcores=1 --num_ps 1", "--num_ps: parameter servers need"),
        (
            "--name a --worker_resources vcores=1 --quicklink a=http://ps-0:1",
            "--quicklink: there is no",
        ),
        ("--name a --worker_resources vcores=1 --env 1=2", "--env: '1' is not allowed"),
    ],
)
def test_a_wrong_submarine_flag_is_named(flags, expected):
    with pytest.raises(InvalidInput) as caught:
        submarine_job(flags)
    assert str(caught.value).startswith(expected)


def test_submarines_own_file_is_read_too(tmp_path):
    text = "spec: {name: a, framework: pytorch}\nroles:\n"
    text += "  worker: {resources: 'vcores=1', replicas: 2, launch_cmd: x}"
    (tmp_path / "job.yaml").write_text(text)

    assert m.converted(text).framework == "pytorch"
    assert submarine_job("--num_workers 4 -f", str(tmp_path / "job.yaml")).max_tasks == 4
