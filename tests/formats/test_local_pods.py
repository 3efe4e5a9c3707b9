"""A pod keeps its meaning as a process on this machine."""

import re
import sys

import pytest

from tests.support import manifests as m
from tests.support.waiting import until


def run(muster, *documents, flags=(), **options):
    return muster.run("run", muster.write("job.yaml", m.text_of(*documents)), *flags, **options)


def container(name, script, **fields):
    return {"name": name, "image": "busybox", "command": ["sh", "-c", script]} | fields


def from_field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def shell(script):
    return {"exec": {"command": ["sh", "-c", script]}}


@pytest.mark.parametrize(
    ("limits", "code"), [({}, 0), ({"memory": "1Gi"}, 0), ({"memory": "80Mi"}, 137)]
)
def test_memory_is_limited_by_the_limit_and_not_by_the_request(muster, limits, code):
    grow = [sys.executable, "-c", "import time; held = b'x' * (150 << 20); time.sleep(1.5)"]
    pod = m.template(command=grow, resources={"requests": {"memory": "50Mi"}, "limits": limits})

    run(muster, m.batch(pod, backoffLimit=0), code=code)


def test_init_containers_sidecars_and_hooks_run_in_the_kubelets_order(muster):
    helper = 'trap "echo helper stopped; exit" TERM; touch up; sleep 600 & wait'
    inits = [
        container("first", "echo first $(WHO)", env=[from_field("WHO", "metadata.namespace")]),
        container(
            "helper",
            helper,
            restartPolicy="Always",
            startupProbe=shell("test -e up") | {"periodSeconds": 1, "failureThreshold": 60},
        ),
        container("second", "test -e up && echo second"),
    ]
    main = "until [ -e posted ]; do sleep 0.05; done; echo main"
    pod = m.template(
        main,
        spec={"initContainers": inits, "terminationGracePeriodSeconds": 30},
        lifecycle={"postStart": shell("touch posted")},
    )

    assert run(muster, m.batch(pod)).stdout == "first default\nsecond\nmain\nhelper stopped\n"


def test_an_init_container_that_fails_keeps_the_command_from_running(muster):
    pod = m.template("touch ran", spec={"initContainers": [container("fetch", "exit 3")]})

    done = run(muster, m.batch(pod, backoffLimit=0), code=3)

    assert "the init container fetch exited with code 3" in done.stdout
    assert not (muster.directory / "ran").exists()


def test_the_prestop_hook_ends_before_the_command_is_signalled(muster):
    main = 'trap "echo signalled >>order; exit" TERM; touch up; sleep 600 & wait'
    hook = {"preStop": shell("sleep 0.5; echo hook >>order")}
    pod = m.template(main, spec={"terminationGracePeriodSeconds": 30}, lifecycle=hook)
    job = run(muster, m.batch(pod), flags=["-d"]).stdout.strip()
    until((muster.directory / "up").exists)

    muster.wait(muster.client.cancel(job))

    assert (muster.directory / "order").read_text() == "hook\nsignalled\n"


def test_all_shards_run_with_their_index_and_only_once_the_server_is_ready(muster):
    server = m.template(
        "sleep 1; touch up; sleep 600", readinessProbe=shell("test -e up") | {"periodSeconds": 1}
    )
    script = 'test -e up && echo "shard ${POD##*-} ${HOSTNAME##*-} of $VC_SHARD_NUM in $MEGABYTES"'
    size = {
        "name": "MEGABYTES",
        "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}},
    }
    large = {"requests": {"cpu": 7}, "limits": {"memory": "1Gi"}}
    shard = m.template(script, env=[from_field("POD", "metadata.name"), size], resources=large)
    completes = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    shards = m.task("shard", 5, template=shard, dependsOn={"name": ["server"]}, policies=completes)

    done = run(muster, m.volcano(m.task("server", template=server), shards, minAvailable=1))

    assert sorted(re.findall("shard .*", done.stdout)) == [
        f"shard {n} {n} of 5 in 1024" for n in range(5)
    ]


def test_a_variable_that_only_a_cluster_has_must_be_given(muster):
    secret = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}
    job = m.batch(m.template("echo $KEY", env=[secret]))

    assert "only a pod can read a Secret" in run(muster, job, code=2).stderr
    assert run(muster, job, flags=["--env", "KEY=given"]).stdout == "given\n"


def test_a_job_set_runs_its_jobs_in_order_with_their_indexes(muster):
    index = from_field("JOB", "metadata.annotations['jobset.sigs.k8s.io/job-index']")
    workers = m.replicated("work", 2, after=[("fetch", "Complete")], parallelism=2, completions=2)
    workers["template"]["spec"]["template"] = m.template(
        "cat data; echo $JOB.$JOB_COMPLETION_INDEX", env=[index]
    )

    done = run(muster, m.job_set(m.replicated("fetch", script="sleep 1; printf at >data"), workers))

    assert sorted(re.findall(r"at\S+", done.stdout)) == ["at0.0", "at0.1", "at1.0", "at1.1"]


def test_a_host_name_that_a_shell_puts_together_is_the_peers(muster):
    env = [
        from_field(name, f"metadata.annotations['jobset.sigs.k8s.io/{key}-name']")
        for name, key in (("SET", "jobset"), ("JOB", "replicatedjob"))
    ]
    script = "echo --peer=${SET}-$JOB-0-1.${SET}:1 $SET-data '$JOB' ${MUSTER_HOSTS_WORK#*,}"
    workers = m.replicated("work", parallelism=2, completions=2)
    workers["template"]["spec"]["template"] = m.template(script, env=env)

    printed = run(muster, m.job_set(workers)).stdout

    assert len(re.findall(r"--peer=(\S+):1 set-data \$JOB \1\n", printed)) == 2, printed


@pytest.mark.parametrize("kind", ["gang", "array", "JobSet", "TrainJob"])
def test_a_pod_reads_its_completion_index_under_any_name(muster, kind):
    annotation = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
    env = [from_field(name, annotation) for name in ("SHARD", "JOB_COMPLETION_INDEX")]
    pod = m.template(script := "echo at$SHARD.$JOB_COMPLETION_INDEX", env=env)
    indexed = {"completions": 2, "completionMode": "Indexed", "parallelism": 2 - (kind == "array")}
    job = m.batch(pod, **indexed)
    if kind == "JobSet":
        job = m.job_set({"name": "work", "template": {"spec": job["spec"]}})
    elif kind == "TrainJob":
        job = m.train_job(numNodes=2, image="busybox", command=["sh", "-c", script], env=env[:1])

    assert sorted(re.findall(r"at\d\S*", run(muster, job).stdout)) == ["at0.0", "at1.1"]


def test_a_group_of_a_leader_worker_set_restarts_whole(muster):
    script = """
        echo "$LWS_WORKER_INDEX/$LWS_GROUP_SIZE" >>seen
        [ $MUSTER_ATTEMPT.$LWS_WORKER_INDEX = 1.2 ] || exec sleep 600
        until [ $(wc -l <seen) = 3 ]; do sleep 0.05; done
    """
    (seen := muster.directory / "seen").touch()

    run(muster, m.leader_worker_set(m.template(script), size=3), flags=["-d"])

    until(lambda: sorted(seen.read_text().split()) == ["0/3", "0/3", "1/3", "1/3", "2/3", "2/3"])
