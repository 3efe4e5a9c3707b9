"""Each way in which Kubernetes fails a pod has its own reason, and costs a retry only if fair."""

import pytest

from muster import Refused
from tests.support.kubernetes import HOLD, IMAGE, SMALL
from tests.support.waiting import until

FIRST_RUN_WAITS = 'trap "exit 0" TERM; echo up; [ $MUSTER_ATTEMPT != 1 ] || { sleep 600 & wait; }'


def running_pod(muster, space, job):
    muster.until_state(job, "running")
    until(lambda: "up" in muster.client.logs(job), "its first line")
    [pod] = space.pods(job)
    return pod["metadata"]["name"]


def hurried_until(muster, space, job, condition):
    def look():
        space.hurry()
        return condition(status := muster.client.status(job)) and status

    return until(look, "the kubelet")


def has_ended(status):
    return status.finished_at is not None


def assert_replaced_for_free(job, reason):
    [first] = job.earlier_attempts
    assert (job.state, job.retries_used, first.state) == ("succeeded", 0, "lost")
    assert reason in first.reason


def test_a_deleted_evicted_or_refused_pod_is_replaced_for_free(unconnected, space, tmp_path):
    """The first two exit with 0 when they are told to end, which is no success."""
    muster = unconnected
    with space.faulty_relay(tmp_path) as (relay, kubeconfig):
        muster.client.apply_cluster(space.settings(kubeconfig=kubeconfig))
        # As if another scheduler had taken the capacity at the same moment.
        relay.rewrite('^POST [^ ]*/pods[?].*"cpu":"11m"', '"cpu":"11m"', '"cpu":"999"')
        refused = muster.submit("true", resources={"cpu": "11m"})
        deleted, evicted = muster.submit(FIRST_RUN_WAITS), muster.submit(FIRST_RUN_WAITS)

        space.delete("pods", running_pod(muster, space, deleted))
        name = running_pod(muster, space, evicted)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        space.cluster.http.post(space.path("pods", f"{name}/eviction"), json=eviction)

        assert_replaced_for_free(muster.wait(deleted), "deleted from outside Muster")
        assert_replaced_for_free(muster.wait(evicted), "was evicted, as when a node is drained")
        assert_replaced_for_free(muster.wait(refused), "OutOfcpu")
    assert muster.client.logs(deleted, attempt=1) == "up\n"


def test_c21_a_missing_image_fails_the_gang_by_name_and_frees_its_capacity(muster, space):
    absent = {"spec": {"containers": [{"name": "main", "image": "absent.invalid/none:1"}]}}
    roles = {
        "fine": {"command": "sleep 600", "resources": SMALL},
        "broken": {"command": "true", "resources": SMALL, "pod": {"patch": absent}},
    }
    job = muster.submit(roles=roles, retries=3)

    waiting = hurried_until(muster, space, job, lambda status: "pull" in status.reason)
    muster.client.apply_cluster(space.settings(start_timeout="1s"))
    job = hurried_until(muster, space, job, has_ended)

    assert waiting.state == "starting"
    for status in (waiting, job):
        assert "broken-0 cannot pull the image absent.invalid/none:1: " in status.reason
        assert "ErrImagePull" in status.reason or "ImagePullBackOff" in status.reason
    assert (job.state, job.retries_used) == ("failed", 0)
    assert not any(node.tasks for node in muster.client.nodes())
    until(lambda: not space.pods(job), "the gang to be rolled back")


def test_c21_an_image_that_comes_late_runs(muster, space):
    bed, image = space.cluster.bed, f"absent.invalid/{space.name}:1"
    job = muster.submit("true", image=image)
    hurried_until(muster, space, job, lambda status: "cannot pull" in status.reason)

    bed.load(image, bed.folder / "busybox")

    job = hurried_until(muster, space, job, has_ended)
    assert (job.state, job.earlier_attempts) == ("succeeded", ())


def test_c21_an_invalid_pod_fails_at_once_in_the_api_servers_words(muster):
    patch = {"metadata": {"labels": {"team": "not a label"}}}

    job = muster.finish("true", replicas=4, retries=3, pod={"patch": patch})

    assert (job.state, job.retries_used, job.earlier_attempts) == ("failed", 0, ())
    assert 'metadata.labels: Invalid value: "not a label"' in job.reason


def test_a_missing_object_is_named(muster, space):
    muster.client.apply_cluster(space.settings(start_timeout="1s"))
    pods = {
        "secret": {"secrets": {"TOKEN": "absent/key"}},
        "configmap": {"volumes": {"/etc/app": {"config_map": "absent"}}},
        "persistentvolumeclaim": {"volumes": {"/data": {"claim": "absent"}}},
    }

    jobs = [muster.submit("true", pod=pod) for pod in pods.values()]

    for kind, job in zip(pods, jobs, strict=True):
        job = hurried_until(muster, space, job, has_ended)
        assert (job.state, job.earlier_attempts) == ("failed", ())
        assert f'{kind} "absent" not found' in job.reason


def test_a_failed_init_container_is_the_jobs_own_failure_and_its_log_is_kept(muster):
    fetch = {"name": "fetch", "image": IMAGE, "command": ["sh", "-c", "echo no data; exit 4"]}

    job = muster.finish("true", pod={"patch": {"spec": {"initContainers": [fetch]}}})

    assert job.state == "failed"
    assert "init container fetch exited with code 4" in job.reason
    assert muster.client.logs(job) == "no data\n"


def test_a_gang_that_a_scoped_quota_lets_in_partly_is_rolled_back_and_waits(muster, space):
    space.create(
        "resourcequotas", "few", spec={"hard": {"pods": "2"}, "scopes": ["NotTerminating"]}
    )
    until(lambda: space.get("resourcequotas", "few")["status"], "the quota to be counted")
    job = muster.submit("echo ran", replicas=3)

    until(lambda: "exceeded quota: few" in muster.client.status(job).reason, "the reason")
    until(lambda: not space.pods(job), "the rollback")
    assert muster.client.logs(job) == ""
    space.delete("resourcequotas", "few")

    job = muster.wait(job)
    assert (job.state, job.retries_used) == ("succeeded", 0)


def test_a_budget_may_be_given_a_timeout_and_a_stop_that_nobody_needs_is_withdrawn(muster, space):
    muster.client.apply_cluster(space.settings(budget_timeout="1h"))
    muster.client.apply_queues({"queues": [{"name": "one", "max": {"cpu": "10m"}}]})
    budget = {"minAvailable": 1, "selector": {}}
    space.create("poddisruptionbudgets", "keep", spec=budget)
    victim = muster.submit("echo up; sleep 600", queue="one")
    pod = running_pod(muster, space, victim)

    urgent = muster.submit("true", queue="one", priority=1)

    until(lambda: "disruption budget" in muster.events(victim), "the budget's objection")
    assert "deletionTimestamp" not in space.get("pods", pod)["metadata"]
    muster.client.cancel(urgent)
    until(lambda: "no job needs its place" in muster.events(victim), "the stop to be withdrawn")
    assert muster.client.status(victim).tasks[0].state == "running"

    urgent = muster.submit("true", queue="one", priority=1)
    muster.client.apply_cluster(space.settings(budget_timeout=0))
    assert muster.wait(urgent).state == "succeeded"
    assert muster.client.status(victim).preemptions == 1


def test_an_oom_kill_is_the_jobs_own_failure(muster, space):
    """The test bed enforces no memory limit, so the status is patched in as a kubelet writes it."""
    job = muster.submit("true", select=muster.add_fake_node(space, {"cpu": "1"}))
    [pod] = until(lambda: space.pods(job), "its pod")
    times = dict.fromkeys(("startedAt", "finishedAt"), pod["metadata"]["creationTimestamp"])
    main = {"name": "main", "image": IMAGE, "imageID": "", "ready": False, "restartCount": 0}
    main["state"] = {"terminated": {"exitCode": 137, "reason": "OOMKilled", **times}}

    status = {"phase": "Failed", "containerStatuses": [main]}
    space.patch("pods", f"{pod['metadata']['name']}/status", {"status": status})

    job = muster.wait(job)
    assert (job.state, job.exit_code, job.tasks[0].state) == ("failed", 137, "out_of_memory")


def test_the_output_of_a_pod_that_went_while_no_server_ran_is_marked_as_cut(muster, space):
    job = muster.submit("[ $MUSTER_ATTEMPT != 1 ] || { echo up; sleep 600; }")
    pod = running_pod(muster, space, job)

    muster.kill_server()
    space.patch("pods", pod, {"metadata": {"finalizers": None}})
    space.delete("pods", pod, gracePeriodSeconds=0)

    assert muster.wait(job).state == "succeeded"
    assert "may be missing here" in muster.client.logs(job, attempt=1)


def test_a_pod_stays_until_the_api_server_lets_its_log_through(unconnected, space, tmp_path):
    muster = unconnected
    with space.faulty_relay(tmp_path) as (relay, kubeconfig):
        muster.client.apply_cluster(space.settings(kubeconfig=kubeconfig))
        busy = relay.answer("^GET [^ ]*/log[?](?![^ ]*follow)", 429, "busy", times=5)
        relay.answer("^GET [^ ]*/log[?][^ ]*follow", 429, "busy", times=float("inf"))

        job = muster.wait(muster.submit("echo whole"))

        assert (muster.client.logs(job), busy.hits) == ("whole\n", 5)


def test_code_that_was_kept_for_this_machine_is_not_sent_to_pods(muster):
    muster.write("task.sh", "echo here")
    local = muster.client.submit(command="sh task.sh", directory=muster.directory)
    assert muster.wait(local).state == "succeeded"

    with pytest.raises(Refused, match="kept for this machine"):
        muster.client.rerun(local, same_code=True, image=IMAGE)


def test_exit_codes_and_logs_survive_the_servers_absence(muster, space):
    command = f"echo before; {HOLD}; echo after; exit $CODE"
    kept, collected = (muster.submit(command, env={"CODE": code}) for code in (3, 4))
    until(lambda: all(muster.client.logs(job) for job in (kept, collected)), "their first lines")

    muster.kill_server()
    space.release(*(f"{job.id}-worker-0-1" for job in (kept, collected)))
    until(lambda: {p["status"]["phase"] for p in space.list("pods")} == {"Failed"}, "their ends")
    space.delete("pods", space.pods(collected)[0]["metadata"]["name"])  # as garbage collection does

    kept, collected = muster.wait(kept), muster.wait(collected)
    assert (kept.exit_code, collected.exit_code) == (3, 4)
    assert kept.earlier_attempts == collected.earlier_attempts == ()
    assert muster.client.logs(kept) == "before\nafter\n"
    until(lambda: not space.list("pods"), "the finalizers to be removed")
