"""The task that runs a job."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, TaskDeferralTimeout

from muster.airflow import runs
from muster.airflow.hook import DEFAULT_CONNECTION, MusterHook
from muster.airflow.trigger import MusterTrigger
from muster.formats.files import parse
from muster.model.errors import InvalidInput
from muster.model.job.naming import as_job_name
from muster.model.state.job import JobState

_JOB_ID = "job_id"  # an XCom


class MusterOperator(BaseOperator):
    """Runs a job, copies its output to the task's log, and returns its id.

    `job` has a job file's fields, or is the text of a file that `muster run` takes, or the name of
    such a `.yaml` file beside the DAG. It is a template. Tasks in pods get a copy of `directory`.
    A retry takes over the job of the try before, unless that has failed.
    """

    template_fields = ("job", "directory", "muster_conn_id")
    template_ext: tuple[str, ...] = (".yaml", ".yml")

    def __init__(
        self,
        *,
        job: Mapping[str, Any] | str,
        directory: str | None = None,
        muster_conn_id: str = DEFAULT_CONNECTION,
        deferrable: bool = True,
        poll_interval: float = 10.0,
        cancel_on_kill: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.job = job
        self.directory = directory
        self.muster_conn_id = muster_conn_id
        self.deferrable = deferrable
        self.poll_interval = poll_interval
        self.cancel_on_kill = cancel_on_kill
        self._job_id: str | None = None

    def resolve_template_files(self) -> None:
        """Airflow would take every text that ends in `.yaml` for a file, in a command too."""
        if isinstance(self.job, str):
            super().resolve_template_files()
        self.template_ext = ()

    def execute(self, context: Context) -> str:
        try:
            self._job_id = job_id = self._start(context)
        except InvalidInput as error:
            raise AirflowFailException(f"the job is wrong, so no retry helps: {error}") from None
        self.log.info("Muster runs this as job %s", job_id)
        context["ti"].xcom_push(_JOB_ID, job_id)
        if self.deferrable:
            settings = self.muster_conn_id, self.poll_interval, self.cancel_on_kill
            self.defer(
                trigger=MusterTrigger(job_id, *settings),
                method_name="execute_complete",
                timeout=self.execution_timeout,  # Airflow does not apply it to a deferred task
            )
        return self._follow(job_id)

    def execute_complete(self, context: Context, event: Mapping[str, str]) -> str:
        return self._follow(event["job_id"])

    def resume_execution(self, next_method: str, next_kwargs: Any, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except TaskDeferralTimeout:  # for which Airflow calls no `on_kill`
            task = context["ti"]
            self._job_id = task.xcom_pull(task.task_id, key=_JOB_ID, map_indexes=task.map_index)
            self.on_kill()
            raise

    def on_kill(self) -> None:
        if self._job_id and self.cancel_on_kill:
            with MusterHook(self.muster_conn_id).get_conn() as client:
                client.cancel(self._job_id)

    def _start(self, context: Context) -> str:
        task, job = context["ti"], self.job
        if isinstance(job, str):
            parsed = parse(job, source="job")
            for warning in parsed.warnings:
                self.log.warning("%s", warning)
            job = parsed.only_job().data
        named = {"name": as_job_name(f"{task.dag_id}.{task.task_id}") or "airflow", **job}
        # Clearing a task raises its `max_tries`, and a run that is made anew has another start.
        began = str(context["dag_run"].start_date)
        identity = task.dag_id, task.run_id, began, task.task_id, task.map_index, task.max_tries
        with MusterHook(self.muster_conn_id).get_conn() as client:
            return client.job_for_try(identity, task.try_number, named, self.directory).id

    def _follow(self, job_id: str) -> str:
        with MusterHook(self.muster_conn_id).get_conn() as client:
            for line in runs.lines(client.stream(job_id)):
                self.log.info("%s", line)
            job = client.wait(job_id)
        if job.state is not JobState.SUCCEEDED:
            raise AirflowException(f"job {job.id} {job.state}: {job.reason}")
        return job.id
