"""What TrainJobs, Ray's objects, Kueue's queues, affinity and Spark's settings come to."""

import pytest

from muster.formats.files import parse
from muster.model.errors import InvalidInput
from muster.model.job.spec import JobSpec
from muster.model.queue.spec import QueueConfig
from tests.support import manifests as m
from tests.support.world import World


def test_a_train_job_goes_over_its_runtime():
    node = {
        "name": "node",
        "image": "torch:2",
        "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "1"}],
    }
    pod = {"spec": {"template": {"spec": {"containers": [node]}}}}
    spec = {
        "mlPolicy": {"numNodes": 3, "torch": {}},
        "template": {"spec": {"replicatedJobs": [{"name": "node", "template": pod}]}},
    }
    runtime = m.manifest("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "own", **spec)
    job = m.train_job(
        "own",
        image=None,
        env=[{"name": "B", "value": "2"}],
        resourcesPerNode={"requests": {"cpu": "2500m"}},
    )
    job["spec"]["podTemplateOverrides"] = [
        {"targetJobs": [{"name": "node"}], "spec": {"nodeSelector": {"pool": "a"}}}
    ]

    found = m.converted(runtime, job)

    assert (found.framework, found.image, found.max_tasks) == ("pytorch", "torch:2", 3)
    assert (found.env, found.select) == (
        {"PET_NPROC_PER_NODE": "3", "JOB_COMPLETION_INDEX": "$(MUSTER_INDEX)", "A": "1", "B": "2"},
        {"pool": "a"},
    )
    with pytest.raises(InvalidInput, match="the runtime 'own' is not known; add it to the file"):
        m.read(job)


def test_rays_groups_become_roles_with_their_own_options():
    group = {"groupName": "gpu", "replicas": 1, "maxReplicas": 4, "template": m.template(None)}
    group["rayStartParams"] = {"resources": "'{\"a\": 1}'", "metrics-export-port": "1"}
    head = {"rayStartParams": {"num-cpus": "0"}}

    job = m.converted(m.ray_job(head=head, workerGroupSpecs=[group], enableInTreeAutoscaling=True))

    assert {
        name: (r.replicas.min, r.replicas.max, r.env["MUSTER_RAY_OPTIONS"])
        for name, r in job.roles.items()
    } == {
        "head": (1, 1, "--num-cpus=0"),
        "gpu": (1, 4, "--num-cpus=1 --resources='{\"a\": 1}'"),
    }


def test_kueues_queues_borrow_only_within_their_cohort():
    def local(name, cluster):
        return m.kueue("LocalQueue", name, clusterQueue=cluster)

    documents = [
        m.kueue("ResourceFlavor", "plain"),
        m.cluster_queue("a", {"cohort": "lab"}, cpu={"nominalQuota": 2}),
        m.cluster_queue(
            "b", {"cohort": "lab"}, cpu={"nominalQuota": 4, "borrowingLimit": 1, "lendingLimit": 3}
        ),
        m.cluster_queue("alone", cpu={"nominalQuota": 3}),
        *(local("to-a", "a"), local("to-b", "b"), local("one", "alone"), local("two", "alone")),
    ]
    config = QueueConfig.parse(m.read(*documents).queues.data)

    def most(*names):
        world = World(nodes=20)
        world.engine.set_queues(config, 0)
        jobs = [world.submit(f"{name}{n}", queue=name) for n in range(10) for name in names]
        return sum(job.state == "running" for job in jobs)

    assert [most("to-b"), most("to-a", "to-b"), most("one", "two")] == [5, 6, 3]
    assert most("to-a") == 5


def test_a_pods_own_labels_and_annotations_are_kept_and_can_be_read():
    metadata = {"labels": {"app": "etl"}, "annotations": {"sidecar.istio.io/inject": "false"}}
    app = {"name": "APP", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['app']"}}}

    job = m.converted(m.batch(m.template(env=[app]) | {"metadata": metadata}))

    assert (job.pod.patch["metadata"], job.env) == (metadata, {"APP": "etl"})


def apart(labels):
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    rules = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return m.template(spec={"affinity": rules})


def test_anti_affinity_by_label_holds_between_jobs_of_different_names():
    world, pod = (
        World(nodes=2, cpu=8),
        apart({"app": "etl"}) | {"metadata": {"labels": {"app": "etl"}}},
    )

    for name in "abc":
        fields = m.read(m.batch(pod, name=name)).job.data
        world.submit(fields.pop("name"), **fields)

    assert [job.state for job in world.jobs.values()] == ["running", "running", "queued"]
    assert len({attempt.node for attempt in world.attempts}) == 2


def test_a_label_may_pick_another_role_or_another_job_of_the_file():
    labelled = m.template() | {"metadata": {"labels": {"tier": "store"}}}
    roles = m.volcano(
        m.task("ps", template=labelled), m.task("worker", template=apart({"tier": "store"}))
    )
    store, client = m.converted(
        m.batch(labelled, name="a"), m.batch(apart({"tier": "store"}), name="b")
    ).jobs

    assert m.converted(roles).roles["worker"].anti_affinity[0].role == "ps"
    assert [rule.job for rule in client.anti_affinity] == [store.affinity_name]


def test_sparks_settings_for_pods_become_the_pods_fields_or_are_refused():
    volume = "executor.volumes.persistentVolumeClaim.data."
    settings = {
        f"{volume}mount.path": "/data",
        f"{volume}options.claimName": "sets",
        "driver.secretKeyRef.KEY": "hub:token",
        "node.selector.pool": "a",
    }

    job = m.converted(m.spark(sparkConf={f"spark.kubernetes.{k}": v for k, v in settings.items()}))

    assert job.roles["executor"].pod.volumes["/data"].claim == "sets"
    assert (job.roles["driver"].pod.secrets, job.select) == ({"KEY": "hub/token"}, {"pool": "a"})
    with pytest.raises(InvalidInput, match="cannot be honoured"):
        m.read(m.spark(sparkConf={"spark.kubernetes.kerberos.krb5.path": "/a"}))


def test_null_is_a_word_in_variables_and_commands():
    text = "command: [echo, null]\nenv: {A: null, B: ~, C: }\narray: {grid: {D: [null, 1]}}"

    job = JobSpec.parse(parse(text, "file").job.data)

    assert (job.env, job.array.grid) == ({"A": "null", "B": "~", "C": ""}, {"D": ("null", "1")})
    assert job.roles["worker"].command == ("echo", "null")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('command: x\narray: {grid: {LR: "0.1,0.01"}}', r"write \[0.1, 0.01\] for several"),
        ("command: x\navoid:\n  node: a,b", "may be one value or several"),
        ("command: x\narray:\n  count: 9\n  parallel:", "file:4: array.parallel: is blank"),
        ("queues:\n- name: a\n  max_running:", r"file:3: queues\[0\].max_running: is blank"),
        ("queues:\n- name: a\n  max:\n    gpu:", "max.gpu: is blank"),
    ],
)
def test_what_could_mean_two_things_in_musters_own_files_is_named(text, message):
    with pytest.raises(InvalidInput, match=message):
        JobSpec.parse(parse(text, "file").job.data)
