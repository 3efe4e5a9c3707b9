"""Other systems' files, run as they are in pods. They run side by side, to save time."""

import json
import re

import pytest

from tests.support import manifests as m
from tests.support.kubernetes import IMAGE

FILES = """\
for role in ps gpu_worker; do
  for host in $(cat /etc/volcano/$role.host); do nslookup $host >/dev/null || ping -c1 $host; done
done
echo "$(VC_TASK_INDEX) of $VC_GPU_WORKER_NUM at $(tr '\\n' , </etc/volcano/gpu_worker.host)."
echo "ps $(cat /etc/volcano/VC_PS_HOSTS) is volcano-ps-0.volcano"
stat -c 'key %a' /root/.ssh/id_rsa; cut -c 1-11 /root/.ssh/authorized_keys
"""
BARRIER = {
    "initContainers": [
        {
            "name": "barrier",
            "image": "frameworkcontroller/frameworkbarrier",
            "volumeMounts": [{"name": "shared", "mountPath": "/mnt/frameworkbarrier"}],
        },
        {"name": "own", "image": IMAGE, "command": ["sh", "-c", '[ "$FC_TASK_INDEX" ]']},
    ],
    "volumes": [{"name": "shared", "emptyDir": {}}],
}
SBATCH = """\
#!/bin/sh
#SBATCH --nodes=2 --ntasks-per-node=2
srun sh -c 'echo "rank $SLURM_PROCID of $SLURM_NTASKS on $(hostname)"'
"""


def documents():
    completes = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    volcano = m.volcano(
        m.task("ps", 1, "sleep 600"),
        m.task("gpu-worker", 2, FILES, policies=completes),
        name="volcano",
        plugins={"env": [], "svc": [], "ssh": []},
    )
    inject = "FB_WORKER_PORT=80 . /mnt/frameworkbarrier/injector.sh; echo $FB_WORKER_ADDRESSES"
    mounts = [{"name": "shared", "mountPath": "/mnt/frameworkbarrier"}]
    pod = m.template(f"{inject} {{{{FC_TASK_INDEX}}}}", spec=BARRIER, volumeMounts=mounts)
    framework = m.framework(m.task_role("worker", pod=pod), name="framework")
    own_name = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    # With no `command`, the arguments go to the image's entry point.
    pod = m.template(None, args=["echo", "$(JOB_COMPLETION_INDEX)", "$(POD)", "$$"], env=own_name)
    indexed = m.batch(pod, name="indexed", completions=2, parallelism=2, completionMode="Indexed")
    ranks = "echo rank $RANK of $WORLD_SIZE at $MASTER_ADDR"
    two = {"Master": m.replica(1, f"{ranks}; sleep 5"), "Worker": m.replica(1, ranks)}
    cluster = {"Chief": m.replica(1, "echo $TF_CONFIG"), "PS": m.replica(1, "sleep 600")}
    launch = (
        'read -r host slots <"$OMPI_MCA_orte_default_hostfile"; ssh $host hostname; echo $slots'
    )
    mpi = {"Launcher": m.replica(1, launch), "Worker": m.replica(1, "/usr/sbin/sshd -D")}
    return [
        volcano,
        framework,
        indexed,
        m.kubeflow("PyTorchJob", two, name="pytorch"),
        m.kubeflow("XGBoostJob", two, name="xgboost"),
        m.kubeflow("TFJob", cluster, name="tensorflow"),
        m.kubeflow("MPIJob", mpi, name="mpi", version="v2beta1", slotsPerWorker=3),
    ]


def small(muster, *files):
    """The file as `convert` prints it, in the test's image and with little CPU."""
    fields = muster.json("convert", *files)
    for job in fields.get("jobs", [fields]):
        job["image"] = IMAGE
        for role in job.get("roles", {"": job}).values():
            role["resources"] = {"cpu": "10m"}
            if isinstance(command := role.get("command"), list):  # Debian's busybox lacks this
                role["command"] = [word.replace("printenv", "env") for word in command]
    return muster.client.submit(fields, directory=muster.directory)


def test_a_file_of_each_format_runs_in_pods_with_what_its_system_gives_tasks(muster):
    queues = m.volcano_queue("team"), m.volcano_queue("vision", parent="team")
    muster.write("queues.yaml", m.text_of(*queues))
    muster.run("queues", "apply", "queues.yaml")
    jobs = documents()
    jobs[0]["spec"]["queue"] = "vision"
    muster.write("all.yaml", m.text_of(*jobs).replace("busybox:local", IMAGE))
    muster.write("slurm.sh", SBATCH)
    muster.write("launcher.json", m.text_of(m.description("echo $TASK_ROLE_NAME $TASK_INDEX")))

    whole = muster.run("run", "-d", "all.yaml").stdout.strip()
    others = [small(muster, "slurm.sh"), small(muster, "launcher.json")]
    ended = [muster.wait(job) for job in (whole, *others)]

    members = {job.name: job for job in (*muster.client.jobs(of=whole), *ended[1:])}
    logs = {name: muster.client.logs(job.id) for name, job in members.items()}
    assert [job.state for job in ended] == ["succeeded"] * 3, (members, logs)
    host = {name: f"{name}-{{}}.{job.id}".format for name, job in members.items()}
    workers = ",".join(host["volcano"](f"gpu-worker-{index}") for index in (0, 1))
    assert members["volcano"].queue == "team.vision"
    assert f"1 of 2 at {workers}." in logs["volcano"]
    assert "ps {0} is {0}".format(host["volcano"]("ps-0")) in logs["volcano"]
    assert "key 600" in logs["volcano"]
    assert "ssh-ed25519" in logs["volcano"]
    assert f"{host['framework']('worker-0')}:80 0" in logs["framework"]
    assert f"1 indexed-1-{members['indexed'].id} $\n" in logs["indexed"]
    for name in ("pytorch", "xgboost"):
        assert f"rank 0 of 2 at {host[name]('master-0')}" in logs[name]
    config = json.loads(re.search(r"\{.*\}", logs["tensorflow"])[0])
    assert (sorted(config["cluster"]), config["task"]["type"]) == (["chief", "ps"], "chief")
    assert re.search(r"mpi-worker-0\n.*slots=3", logs["mpi"])
    assert sorted(re.findall(r"rank (\d) of 4 on ([a-z]+)", logs["slurm"])) == [
        ("0", "launcher"),
        ("1", "launcher"),
        ("2", "worker"),
        ("3", "worker"),
    ]
    assert "Worker 0" in logs["launcher"]


def test_shards_take_their_index_from_their_names_and_wait_for_a_server_that_is_ready(muster):
    probe = {"periodSeconds": 1, "exec": {"command": ["test", "-e", "/tmp/up"]}}
    serve = "sleep 3; echo ready >/tmp/up; httpd -p 8080 -h /tmp; touch /tmp/up; sleep 600"
    hook = {"preStop": {"exec": {"command": ["sh", "-c", "echo saved >/proc/1/fd/1"]}}}
    name = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    shard = 'echo "${POD##*-} $(hostname) of $VC_SHARD_NUM: $(wget -qO- job-server-0.job:8080/up)"'
    requests = {"requests": {"cpu": "10m", "memory": "16Mi"}}
    server = m.template(
        serve, image=IMAGE, readinessProbe=probe, lifecycle=hook, resources=requests
    )
    server["spec"]["terminationGracePeriodSeconds"] = 20
    completes = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    job = m.volcano(
        m.task("server", template=server),
        m.task(
            "shard",
            2,
            template=m.template(shard, image=IMAGE, env=name),
            policies=completes,
            dependsOn={"name": ["server"]},
        ),
        minAvailable=1,
    )

    output = muster.run("run", muster.write("job.yaml", m.text_of(job))).stdout

    assert sorted(re.findall(r"\] (.*)", output)) == [
        "0 job-shard-0 of 2: ready",
        "1 job-shard-1 of 2: ready",
        "saved",
    ]


def test_a_pod_keeps_to_or_from_the_nodes_of_other_pods_by_their_labels(muster):
    def job(name, labels=None, **kinds):
        term = {
            "labelSelector": {"matchLabels": {"app": "cache"}},
            "topologyKey": "kubernetes.io/hostname",
        }
        affinity = {
            kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]} for kind in kinds
        }
        pod = m.template(
            "sleep 600" if labels else "true", image=IMAGE, spec={"affinity": affinity}
        )
        return muster.client.submit(
            m.read(m.batch(pod | {"metadata": {"labels": labels}}, name=name)).job.data
        )

    cache = muster.until_state(job("cache", {"app": "cache"}), "running")
    near, far = map(muster.wait, [job("near", podAffinity=True), job("far", podAntiAffinity=True)])

    assert (near.state, far.state) == ("succeeded", "succeeded")
    assert near.tasks[0].node == cache.tasks[0].node != far.tasks[0].node


@pytest.mark.heavy
@m.needs_real_files
def test_the_systems_own_examples_that_need_only_a_shell_run_to_their_end(muster):
    muster.client.apply_queues({"queues": [{"name": "user-queue"}]})
    examples = [
        ["volcano/jobflow.yaml", "volcano/jobflow-templates.yaml"],
        ["frameworkcontroller/batch-succeeded.yaml"],
        ["frameworkcontroller/batch-failed-permanent.yaml"],
        ["kubernetes/kueue-job.yaml"],
    ]

    jobs = [small(muster, *(m.REAL / name for name in names)) for names in examples]

    ended = [muster.wait(job) for job in jobs]
    assert [job.exit_code for job in ended] == [0, 0, 210, 0]
    assert "FC_FRAMEWORK_NAME=batchsucceeded" in muster.client.logs(ended[1])
    assert ended[2].earlier_attempts == ()
