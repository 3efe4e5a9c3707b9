"""A leader that cannot resume from the database does not keep the others from trying."""

from tests.support.installation import HOLD
from tests.support.replicas import Replicas
from tests.support.waiting import until


def test_it_is_not_ready_and_gives_up_the_lease(install, nursery, postgres):
    muster = install()
    with Replicas(muster, postgres.new_database(), 1, lease="3s", nursery=nursery) as replicas:
        [replica], client = replicas.all, replicas.client()
        job = client.submit(command=HOLD, directory=muster.directory, env=muster.env)
        until(lambda: client.status(job).state == "running")
        replica.end()
        replicas.sql("INSERT INTO queue_files (content) VALUES ('not a queue file')")
        [(term,)] = replicas.sql("SELECT term FROM lease")
        replica.start()
        probes = set()

        def has_led_twice():
            probes.add(replica.probe())
            return replicas.sql("SELECT term FROM lease")[0][0] >= term + 2

        until(has_led_twice, "a term to be given up")
        assert probes - {None} == {503}
        assert "gives up the lease" in replicas.logs()

        replicas.sql("DELETE FROM queue_files")
        replicas.until_whole()
        muster.release()
        assert [(task.attempt, task.exit_code) for task in client.wait(job).tasks] == [(1, 0)]
