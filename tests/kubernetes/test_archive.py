"""Logs and shipped code, on replicas that share nothing but PostgreSQL."""

import gzip
from contextlib import ExitStack, closing

import pytest

from tests.support.kubernetes import IMAGE, SMALL
from tests.support.replicas import Replicas
from tests.support.s3 import S3
from tests.support.waiting import until

COUNT = """await() { until [ -e /tmp/$1 ]; do sleep 0.1; done; }
    seq 1 30000; await more; seq 30001 59999; await end; echo 60000; exit 3"""
COUNTED = "".join(f"{number}\n" for number in range(1, 60001))


@pytest.mark.parametrize("archive", ["s3", pytest.param("database", marks=pytest.mark.heavy)])
def test_logs_and_code_outlive_leaders_pods_and_the_cluster(
    install, postgres, space, tmp_path, archive
):
    with ExitStack() as stack:
        settings = {}
        if archive == "s3":
            s3 = stack.enter_context(closing(S3(tmp_path)))
            settings = s3.env | {"MUSTER_ARCHIVE": s3.folder()}
        muster = install(**settings)
        replicas = stack.enter_context(Replicas(muster, postgres.new_database(), apart=True))
        line, kubeconfig = stack.enter_context(space.faulty_relay(tmp_path))
        client = replicas.client()
        client.apply_cluster(space.settings(kubeconfig=kubeconfig))

        def submit(command, **fields):
            fields |= {"image": IMAGE, "resources": SMALL, "directory": muster.directory}
            return client.submit(command=command, **fields)

        def is_archived(job):
            return replicas.sql(f"SELECT 1 FROM logs WHERE job = '{job.id}' AND size > 0")

        counter, deleted, stranded = map(submit, (COUNT, *["echo last words; sleep 600"] * 2))
        muster.write("later.sh", "echo shipped")
        later = submit("sh later.sh", after_end=[counter.id])
        until(lambda: all(map(is_archived, (counter, deleted, stranded))), "the first copies")

        with (first := replicas.leader()).paused():
            space.delete("pods", space.pods(deleted)[0]["metadata"]["name"], gracePeriodSeconds=0)
            until(lambda: replicas.leader() is not first, "another leader")
            client = replicas.client(replicas.leader())
            client.wait(client.cancel(deleted))
            client.exec(counter, ["touch", "/tmp/more"], write=print)
        until(lambda: client.logs(counter, tail=1) == "59999\n", "the second half")
        client.exec(counter, ["touch", "/tmp/end"], write=print)
        assert client.wait(later).state == "succeeded"
        until(lambda: not space.pods(counter), "the pod to go")
        line.cut()
        client.remove_cluster("east", force=True)
        client.wait(client.cancel(stranded))
        until(lambda: not replicas.sql("SELECT 1 FROM logs WHERE NOT sealed"), "the last copies")

        def check(replica):
            reader = replicas.client(replica)
            assert reader.logs(counter) == COUNTED
            assert reader.logs(counter, tail=2) == "59999\n60000\n"
            assert reader.status(counter).failure.last_lines[-1] == "60000"
            assert reader.logs(later) == "shipped\n"
            for job in (deleted, stranded):
                assert reader.logs(job, attempt=1).partition("\nmuster: some")[0] == "last words\n"

        for replica in replicas.all:
            check(replica)
        replicas.leader().end()
        for replica in replicas.all:
            if replica.is_alive:
                check(replica)
        if archive == "s3":
            chunks = sorted(s3.files(f"{settings['MUSTER_ARCHIVE']}/logs/{counter.id}").items())
            assert b"".join(gzip.decompress(chunk) for _, chunk in chunks).decode() == COUNTED
    assert "Traceback" not in replicas.logs(), replicas.logs()
