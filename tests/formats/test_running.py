"""Other systems' jobs as local processes: how often they run, how they end, and what they see."""

import json
import shutil

import pytest

from tests.support import manifests as m

RUN = 'echo "$MUSTER_ROLE-$MUSTER_INDEX" >>"$MUSTER_JOB_NAME.runs"; '
FAIL = RUN + "exit 1"
RESTART = [{"event": "PodFailed", "action": "RestartJob"}]


def started(muster, *documents):
    fields = m.read(*documents).job.data
    env = fields.get("env", {}) | muster.mark
    return muster.client.submit(fields, directory=muster.directory, env=env)


def test_retries_are_counted_as_each_system_counts_them(muster):
    def framework(name, script, task, whole):
        return m.framework(m.task_role("a", 1, script, retries=task), name=name, retries=whole)

    fancy, plain = m.retry(1, fancy=True), m.retry
    transient = RUN + "[ $(wc -l <transient.runs) = 3 ] || exit 200"
    fail_fast = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [7]}}
    signals = {"Worker": m.replica(1, RUN + "exit 137", restartPolicy="ExitCode")}
    errors = {"Worker": m.replica(1, FAIL, restartPolicy="ExitCode")}
    cases = [
        (m.volcano(m.task("a", 1, FAIL), name="three", maxRetry=3, policies=RESTART), 3, "failed"),
        (m.volcano(m.task("a", 1, FAIL), name="one", maxRetry=1, policies=RESTART), 1, "failed"),
        (m.volcano(m.task("a", 1, RUN + "exit 75"), name="unruled", maxRetry=5), 1, "failed"),
        (framework("four", FAIL, plain(0), plain(3)), 4, "failed"),
        (framework("composed", FAIL, plain(1), plain(1)), 4, "failed"),
        (framework("permanent", RUN + "exit 210", fancy, fancy), 1, "failed"),
        (framework("transient", transient, m.retry(0, True), plain(0)), 3, "succeeded"),
        (m.batch(m.template(FAIL), name="backoff", backoffLimit=2), 3, "failed"),
        (
            m.batch(m.template(FAIL), name="fast", podFailurePolicy={"rules": [fail_fast]}),
            1,
            "failed",
        ),
        (m.batch(m.template(RUN), name="turns", completions=3, parallelism=2), 0, "succeeded"),
        (m.kubeflow("TFJob", signals, name="signal", runPolicy={"backoffLimit": 1}), 2, "failed"),
        (m.kubeflow("TFJob", errors, name="error", runPolicy={"backoffLimit": 1}), 1, "failed"),
    ]

    ended = [muster.wait(job) for job in [started(muster, case[0]) for case in cases]]

    runs = {file.stem: len(file.read_text().split()) for file in muster.directory.glob("*.runs")}
    assert [(job.name, runs.get(job.name, 0), job.state) for job in ended] == [
        (document["metadata"]["name"], count, state) for document, count, state in cases
    ]
    assert [runs[f"turns-{index}"] for index in range(3)] == [1, 1, 1]


def test_a_job_ends_when_its_system_would_end_it(muster):
    completes = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    first_fails = '[ "$MUSTER_INDEX" != 0 ]'
    outlasts = "until [ -e failed ]; do sleep 0.05; done; sleep 0.5; touch outlasted"
    cases = [
        (m.volcano(m.task("ps", 1, "sleep 600"), m.task("a", 2, policies=completes)), "succeeded"),
        (m.volcano(m.task("a", 1, "touch failed; false"), m.task("b", 1, outlasts)), "failed"),
        (m.volcano(m.task("a", 3, first_fails), minAvailable=2), "succeeded"),
        (m.volcano(m.task("a", 1), m.task("b", 1, "sleep 600"), minSuccess=1), "succeeded"),
        (m.framework(m.task_role("a", 2, first_fails)), "failed"),
        (m.framework(m.task_role("a", 2, first_fails, failed=2)), "succeeded"),
        (m.framework(m.task_role("a", 2, "false", failed=-1)), "succeeded"),
        (
            m.framework(m.task_role("ps", 1, "sleep 600"), m.task_role("a", 2, succeeded=2)),
            "succeeded",
        ),
    ]

    ended = [muster.wait(job) for job in [started(muster, document) for document, _ in cases]]

    assert [job.state for job in ended] == [state for _, state in cases]
    assert (muster.directory / "outlasted").exists()


def test_local_tasks_get_the_variables_and_files_too(muster):
    hosts = 'echo "$(VK_TASK_INDEX) $VC_A_B_NUM $(tr "\\n" + </etc/volcano/a_b.host)"'
    inject = "FB_A_PORT=9 . /mnt/frameworkbarrier/injector.sh; echo $FB_A_ADDRESSES $FC_POD_NAME"
    ports = 'echo "$FRAMEWORK_VERSION $SERVICE_VERSION $TASK_ROLE_NAME $CONTAINER_PORTS"'
    documents = [
        m.volcano(m.task("a-b", 2, hosts)),
        m.framework(m.task_role("a", 2, inject)),
        m.description(ports),
    ]

    jobs = [muster.wait(job) for job in [started(muster, each) for each in documents]]

    volcano, framework, launcher = map(muster.client.logs, jobs)
    assert "1 2 127.0.0.1+127.0.0.1\n" in volcano
    assert "127.0.0.1:9,127.0.0.1:9 job-a-1" in framework
    first, second = (jobs[2].tasks[0].ports[f"http-{index}"] for index in (0, 1))
    assert f"10 3 Worker http:{first},{second};" in launcher


def test_an_sbatch_script_runs_once_and_srun_starts_its_tasks_on_every_node(muster):
    muster.write(
        "train.sh",
        """
        #!/bin/bash
        #SBATCH -N 2 -n 3 -J "ranks" --time=5
        export WORDS="it's \\$HOME"
        hosts=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
        echo "once: ${#hosts[@]} $SLURM_TASKS_PER_NODE $((SLURM_JOB_ID > 0))"
        srun --cpu-bind=none sh -c 'echo "$SLURM_PROCID $SLURM_NODEID $SLURM_LOCALID \\
        $MUSTER_ROLE $WORDS $1"' sh "a 'b'"
        srun -N1 -n1 -w "${hosts[1]}" sh -c 'echo "alone: $MUSTER_ROLE"'
        srun -n 2 sh -c 'exit $((SLURM_PROCID * 3))'
        """,
    )

    done = muster.run("run", "train.sh", code=3)

    assert sorted(line.partition("] ")[2] for line in done.stdout.splitlines()) == [
        "0 0 0 launcher it's $HOME a 'b'",
        "1 0 1 launcher it's $HOME a 'b'",
        "2 1 0 worker it's $HOME a 'b'",
        "alone: worker",
        "once: 2 2,1 1",
        "srun: error: 127.1.0.2: task 1: Exited with exit code 3",
    ]


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
@pytest.mark.parametrize("nodes", [1, 2])
def test_mpirun_in_an_sbatch_script_fills_the_allocation(muster, nodes):
    rank = "sh -c 'echo rank $OMPI_COMM_WORLD_RANK of $OMPI_COMM_WORLD_SIZE'"
    script = f"#!/bin/sh\n#SBATCH -N {nodes} -n 2\nmpirun --allow-run-as-root {rank}\n"

    output = muster.client.logs(muster.wait(started(muster, script)))

    assert "rank 0 of 2" in output
    assert "rank 1 of 2" in output


def test_a_script_without_directives_is_known_by_its_name(muster):
    script = muster.write("train.sbatch", '#!/bin/sh\necho "$1 on $SLURM_JOB_NUM_NODES"\n')

    assert muster.run("run", script, "once").stdout == "once on 1\n"


def test_an_sbatch_array_has_slurms_indices(muster):
    script = "#!/bin/sh\n#SBATCH --array=1-5:2%2\ntouch $SLURM_ARRAY_TASK_ID-$SLURM_ARRAY_TASK_MAX"

    assert muster.wait(started(muster, script)).state == "succeeded"

    assert sorted(file.name for file in muster.directory.iterdir()) == ["1-5", "3-5", "5-5"]


def test_submarines_flags_run_a_master_workers_and_servers_with_their_files(muster):
    muster.write("vocabulary.txt", "words")
    show = 'echo "$_TASK_TYPE %input_path% $(cat v.txt) $A $TF_CONFIG"; test -d %checkpoint_path%'

    done = muster.run(
        *("job", "run", "--name", "mnist", "-num_workers", "2", "--num_ps", "1", "--env", "A=b=c"),
        *("--worker_resources", "memory=1G,vcores=1", "--ps_resources", "memory=512M,vcores=1"),
        *("--worker_launch_cmd", show, "--ps_launch_cmd", "sleep 600", "--input_path", "s3://in"),
        *("--localization", "vocabulary.txt:./v.txt", "--wait_job_finish"),
    )

    line = next(line for line in done.stdout.splitlines() if "master s3://in words b=c" in line)
    config = json.loads(line[line.index("{") :])
    assert (sorted(config["cluster"]), config["environment"]) == (
        ["master", "ps", "worker"],
        "cloud",
    )


def test_a_file_is_submitted_whole_or_not_at_all_and_the_servers_refusal_has_its_line(muster):
    large = m.template(resources={"limits": {"nvidia.com/gpu": 64}})
    text = m.text_of(m.batch(name="fits"), m.batch(large, name="large"))
    muster.write("jobs.yaml", text)

    done = muster.run("run", "jobs.yaml", code=2)

    line = text[: text.index("nvidia.com/gpu")].count("\n") + 1
    assert f"jobs.yaml:{line}: spec.template.spec.containers[0].resources.limits" in done.stderr
    assert list(muster.client.jobs(name="fits")) == list(muster.client.jobs(name="jobs")) == []


def test_a_process_cannot_run_an_images_entry_point(muster):
    muster.write("job.yaml", m.text_of(m.batch(m.template(None))))

    assert (
        "only a pod can run its image's entry point" in muster.run("run", "job.yaml", code=2).stderr
    )
