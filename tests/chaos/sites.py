"""The places where a storm's jobs run, and how a user submits there and reads results."""

from dataclasses import dataclass, field
from pathlib import Path

import muster as sdk
from tests.support.hadoop import USER
from tests.support.kubernetes import SMALL
from tests.support.waiting import until

PATIENCE = 400  # seconds, for one step of a scenario
EDITED = "echo this was written after the job was submitted; exit 99"


@dataclass(frozen=True)
class Site:
    name: str
    fields: dict = field(default_factory=dict)  # what sends a job there
    lacks: tuple = ()  # of `outputs`, `elastic` and `service`
    hadoop: object = None  # if outputs go to HDFS


@dataclass(frozen=True)
class User:
    """One scenario's: it has a directory of code, and one for results that its tasks can reach."""

    client: sdk.Client
    site: Site
    name: str
    directory: Path
    env: dict

    def submit(self, script, **fields):
        """Its tasks run `sh task.sh`, which is another script by the time that they start."""
        (code := self.directory / "code").mkdir(parents=True, exist_ok=True)
        (code / "task.sh").write_text(script)
        common = {"name": self.name, "env": self.env | {"HERE": str(self.directory)}}
        common |= self.site.fields
        if "jobs" not in fields:
            common |= {"command": "sh task.sh", "resources": SMALL}
        if "outputs" not in self.site.lacks and "service" not in fields:
            common["outputs"] = {"out": self._outputs}
        job = patiently(lambda: self.client.submit(directory=code, **common | fields))
        (code / "task.sh").write_text(EDITED)
        return job

    def finish(self, job):
        job = self.client.wait(job, timeout=PATIENCE)
        assert job.state == "succeeded", (self.client.logs(job), self._failures(job))

    def _failures(self, job):
        """The database goes with the test, and a parent's reason only names a member."""
        members = self.client.jobs(of=job, state="failed")
        return [job.reason, *map(self._failures, members)]

    def printed(self, job):
        lines = self.client.logs(job).splitlines()
        return sorted(line for line in lines if line and not line.startswith("muster: "))

    def until_printed(self, job, lines):
        seen = lambda: self.printed(job)  # noqa: E731
        until(lambda: seen() == lines, lambda: f"{lines}, not {seen()}", patience=PATIENCE)

    def expect_outputs(self, expected):
        if "outputs" in self.site.lacks:
            return
        if hadoop := self.site.hadoop:
            root = self._outputs.removeprefix("hdfs://")
            found = {name: hadoop.read(f"{root}/{name}").decode() for name in expected}
        else:
            root = Path(self._outputs)
            files = (path for path in root.rglob("*") if path.is_file())
            found = {str(path.relative_to(root)): path.read_text() for path in files}
            found = {name: text for name, text in found.items() if ".muster" not in name}
        sizes = {name: len(text) for name, text in found.items()}
        assert found == expected, f"its outputs are {sizes}"

    @property
    def _outputs(self):
        if self.site.hadoop:
            return f"hdfs:///user/{USER}/{self.name}"
        return str(self.directory / "out")


def patiently(submit):
    """A leader that has never seen a cluster cannot tell what fits there, and says so."""

    def attempt():
        try:
            return submit()
        except sdk.Unavailable as error:
            if "is unreachable" not in str(error):
                raise
            return None

    return until(attempt, "the cluster to answer a new leader", patience=PATIENCE)
