"""Restarts, job actions, drains, alerts and retention, with real processes."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import muster as sdk
from tests.support.installation import HOLD
from tests.support.waiting import until, written


@pytest.fixture
def webhook():
    """Its `heard` has what it accepted. It answers with `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = (
                json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
                server.status,
            )
            self.send_response(status)
            self.end_headers()
            (server.heard if status == 200 else server.refused).put(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.heard, server.refused = 200, queue.Queue(), queue.Queue()
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def live(muster, job):
    return {t.name: t.attempt for t in muster.client.status(job).tasks if t.state == "running"}


def test_a_task_restarts_alone_on_its_old_port_across_a_crash_of_the_server(install):
    muster = install()
    muster.write(
        "job.yaml",
        f"""
        replicas: 2
        ports: [http]
        backoff: 1s
        on: [{{exit_codes: [3], do: restart_task}}]
        command: |
          echo $MUSTER_PORT_HTTP
          [ $MUSTER_INDEX.$MUSTER_ATTEMPT = 1.1 ] && exit 3
          {HOLD}
        """,
    )
    job = muster.run("run", "-d", "job.yaml").stdout.strip()
    until(lambda: "restarting" in [event.kind for event in muster.client.status(job).events])
    muster.kill_server()
    until(lambda: live(muster, job) == {"worker-0": 1, "worker-1": 2})
    muster.release()
    assert muster.wait(job).state == "succeeded"
    first, second = muster.client.logs(job, task="worker-1").split()
    assert first == second


def test_suspend_resume_and_scale(muster):
    save = 'trap "echo saved; exit 0" TERM; echo up > up.$MUSTER_INDEX; '
    job = muster.submit(save + HOLD, name="steered")
    written(muster.directory / "up.0")
    muster.run("suspend", "steered")
    muster.until_state(job, "suspended")
    assert (muster.client.logs(job).split()[-1], muster.task_processes(job)) == ("saved", [])

    muster.run("resume", "steered")
    muster.until_state(job, "running")
    muster.run("scale", "steered", "3")
    until(lambda: len(live(muster, job)) == 3)
    muster.run("scale", "steered", "worker=1")
    until(lambda: live(muster, job) == {"worker-0": 2})
    assert "SIZE: must be from 1" in muster.run("scale", "steered", "0", code=2).stderr
    assert "did you mean 'worker'" in muster.run("scale", "steered", "wroker=2", code=2).stderr
    assert "16" in muster.run("scale", "steered", "99", code=2).stderr
    muster.release()
    assert (muster.wait(job).state, muster.wait(job).retries_used) == ("succeeded", 0)
    assert "has finished" in muster.run("suspend", "steered", code=2).stderr


def test_a_resume_that_is_sent_again_after_the_jobs_end_is_no_error(muster, monkeypatch):
    client, job = muster.client, muster.until_state(muster.submit(HOLD), "running")
    muster.until_state(client.suspend(job), "suspended")
    muster.release()
    send = client._connection.request

    def with_its_reply_lost(method, path, **request):
        if path.endswith("/resume"):
            send(method, path, **request)
            muster.wait(job)
        return send(method, path, **request)

    monkeypatch.setattr(client._connection, "request", with_its_reply_lost)

    assert client.resume(job).state == "succeeded"
    with pytest.raises(sdk.Conflict, match="has finished"):
        client.resume(job)


def test_a_retry_after_an_oom_kill_gets_more_memory(muster):
    lasts = "600 if os.environ['MUSTER_ATTEMPT'] == '1' else 1"  # until a sample has seen it
    hog = ["python", "-c", f"import os, time; held = b'x' * 150 * 2**20; time.sleep({lasts})"]
    growth = {"factor": 4, "max": "1Gi"}
    job = muster.finish(hog, resources={"memory": "64Mi"}, retries=1, more_memory=growth)
    assert (job.state, job.resources["memory"]) == ("succeeded", "256Mi")


def test_a_hung_job_is_reported_and_restarted(muster, webhook):
    script = 'echo begun; [ "$MUSTER_ATTEMPT" = 2 ] || sleep 600'
    job = muster.finish(script, watchdog={"silence": "5s"}, retries=1, alerts=webhook.url)
    assert (job.state, job.retries_used) == ("succeeded", 1)
    alert = webhook.heard.get(timeout=60)
    assert (alert["event"], alert["job"]) == ("hung", job.id)
    assert alert["reason"] == "no task has printed anything for 5s"


def test_alerts_outlast_the_webhooks_outage_and_the_servers_death(install, webhook):
    muster, webhook.status = install(MUSTER_ALERTS=webhook.url), 503
    muster.finish("true")
    job = muster.submit(f"{HOLD}; exit 4", deadline="0.1s")
    assert webhook.refused.get(timeout=60)["event"] == "overdue"
    muster.release()
    muster.wait(job)
    muster.kill_server()
    webhook.status = 200
    muster.run("server", "start")
    heard = set()
    while len(heard) < 2:  # one that was on its way when the server died comes twice
        alert = webhook.heard.get(timeout=60)
        heard.add((alert["job"], alert["event"]))
    assert heard == {(job.id, "overdue"), (job.id, "failed")}


def test_finished_jobs_expire_with_their_files_and_running_ones_stay(install):
    muster = install(MUSTER_RETENTION="2s")
    running, old = muster.submit(HOLD), muster.submit("echo old")
    until(lambda: [job.id for job in muster.client.jobs()] == [running.id])
    assert [path.name for path in muster.home.jobs.iterdir()] == [running.id]
    with pytest.raises(sdk.NotFound):
        muster.client.status(old)
    assert "give a unit, such as 30d" in install(MUSTER_RETENTION="30").run("ls", code=2).stderr


def test_a_drain_from_the_command_line(install):
    muster = install()
    job = muster.submit(f"[ $MUSTER_ATTEMPT = 2 ] || {{ {HOLD}; }}", grace=0)
    muster.until_state(job, "running")
    terms = ("--deadline", "1h", "--max-extension", "30m", "--reason", "new disk")
    assert "may not go down now" in muster.run("nodes", "drain", "local", *terms).stdout
    assert "new disk" in muster.run("nodes").stdout
    assert muster.json("nodes", "check", "local", code=1)["jobs"] == [job.id]
    assert muster.json("extend", "80m", job.id)["granted"]
    assert "only until" in muster.run("extend", "2h", env={"MUSTER_JOB": job.id}, code=1).stdout
    assert (
        "--deadline: " in muster.run("nodes", "drain", "local", "--deadline", "soon", code=2).stderr
    )

    muster.run("nodes", "drain", "local", "--deadline", "0s")
    muster.until_state(job, "queued")
    muster.kill_server()
    assert muster.json("nodes", "check", "local")["stays_empty"]
    muster.run("nodes", "resume", "local")
    assert muster.wait(job).state == "succeeded"
