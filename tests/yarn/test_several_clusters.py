"""One job file, one queue tree and one list over this machine, a real Slurm and a real YARN."""

from tests.support.hadoop import GROUP, SETTINGS
from tests.support.slurm import Slurm
from tests.support.waiting import until

pytestmark = GROUP

JOB = """
    command: echo $(cat word) $MUSTER_WORLD_SIZE
    queue: shared
    checkpoints: 1m
    select: {cluster: [local, hpc, hadoop]}
    prefer: {cluster: hpc}
"""


def test_a_job_goes_to_whichever_can_start_it_within_one_quota(hadoop, install):
    def run(*flags):
        job = muster.wait(muster.run("run", "-d", *flags, "job.yaml").stdout.strip())
        assert (job.state, job.retries_used) == ("succeeded", 0)
        assert muster.client.logs(job) == "shipped 1\n"
        return job.tasks[0].node.rpartition("@")[2], job

    with Slurm() as slurm:
        muster = install("cpu=1,memory=1Gi", PATH=slurm.path_with_ssh())
        muster.client.apply_queues({"queues": [{"name": "shared", "max": {"cpu": 2}}]})
        muster.client.apply_cluster({"name": "hpc", "slurm": {"ssh": "login"}})
        muster.client.apply_cluster({"name": "hadoop", "yarn": SETTINGS})
        muster.write("word", "shipped")
        muster.write("job.yaml", JOB)
        assert run()[0] == "hpc"

        slurm.run("sbatch", "-N2", "--exclusive", "-o/dev/null", "--wrap=sleep 600")
        where, job = run("--cpu", "2")  # which is too much for this machine
        assert (where, "in cluster hpc" in job.earlier_attempts[0].reason) == ("hadoop", True)
        until(lambda: not slurm.run("squeue", "--noheader", "--states=PD").stdout, "its withdrawal")
        assert run("--cluster", "local,hpc")[0] == "local"

        muster.submit("true", queue="shared", resources={"cpu": 2}, select={"cluster": "hpc"})
        behind = muster.submit("true", queue="shared", select={"cluster": "hadoop"})
        assert "shared" in muster.until_state(behind, "queued").reason
