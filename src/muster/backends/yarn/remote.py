"""The steps by which runs are submitted, looked at and removed. Each blocks, and may be repeated.

runs/RUN        see `layout`
code/JOB, checkpoints/JOB, programs
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from muster.backends.yarn import service
from muster.backends.yarn.bundle import bundle
from muster.backends.yarn.layout import BARRED, WAITING
from muster.backends.yarn.rest import Rejected
from muster.backends.yarn.site import Site
from muster.model.cluster import YarnSettings
from muster.model.launch import Launch

_LIVE = "NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING"
_SERVICES = "/app/v1/services"


@dataclass(frozen=True, slots=True)
class Application:
    id: str
    state: str
    queue: str
    diagnostics: str
    containers: int  # with its master's
    was_preempted: bool

    @property
    def is_over(self) -> bool:
        return self.state not in _LIVE.split(",")


class Remote:
    def __init__(self, site: Site) -> None:
        self.site, self.hdfs = site, site.hdfs

    def directory(self, run: str) -> str:
        return f"{self.site.root}/runs/{run}"

    def live_applications(self, runs: Collection[str]) -> dict[str, Application]:
        """By run, from one query."""
        found = self._applications(states=_LIVE)
        names = {run: service.name_of(self.site, run) for run in runs}
        return {run: found[name] for run, name in names.items() if name in found}

    def application(self, run: str) -> Application | None:
        name = service.name_of(self.site, run)
        return self._applications(applicationTags=f"name: {name}").get(name)

    def containers(self, run: str) -> set[str] | None:
        """Those that its master knows to be alive, unless that does not answer."""
        with suppress(Rejected):
            status = self.site.yarn.json("GET", f"{_SERVICES}/{service.name_of(self.site, run)}")
            if roles := status.get("components"):
                listed = (each for role in roles for each in role.get("containers", ()))
                return {
                    c["id"] for c in listed if c["state"] not in ("FAILED", "SUCCEEDED", "STOPPED")
                }
        return None

    def prepare(
        self,
        run: str,
        launches: Sequence[Launch],
        settings: YarnSettings,
        secrets: Mapping[str, str],
        code: Path | None,
    ) -> dict[str, Any]:
        """Writes its files, and returns its service. It counts as sent from then on."""
        site, directory = self.site, self.directory(run)
        digest = hashlib.sha256(bundle()).hexdigest()[:16]
        files = {"muster.zip": f"{site.root}/programs/{digest}", "start.sh": f"{directory}/start"}
        if not self.hdfs.exists(files["muster.zip"]):
            self.hdfs.publish(files["muster.zip"], bundle())
        if code:
            path = files["code.tar.gz"] = f"{site.root}/code/{launches[0].job.root}/{code.name}"
            if not self.hdfs.exists(path):
                self.hdfs.publish(path, code.read_bytes())
        self.hdfs.write(files["start.sh"], service.start_script(site, settings, directory))
        for task, orders in service.orders(launches, site, settings, secrets).items():
            self.hdfs.write(f"{directory}/{task}.json", orders)
        self.hdfs.write(f"{directory}/{WAITING}", b"")
        return service.definition(service.name_of(site, run), launches, site, settings, files)

    def submit(self, definition: Mapping[str, Any]) -> None:
        self.site.yarn.json("POST", _SERVICES, definition)

    def bar(self, run: str) -> bool:
        """Keep it from ever beginning. False if that is settled already, or it was never sent."""
        return self.hdfs.rename(*(f"{self.directory(run)}/{name}" for name in (WAITING, BARRED)))

    def remove(self, run: str) -> None:
        """With its containers, if it still has any."""
        with suppress(Rejected):  # there is none
            self.site.yarn.json("DELETE", f"{_SERVICES}/{service.name_of(self.site, run)}")
        if (left := self.application(run)) and not left.is_over:
            self.site.yarn.json("PUT", f"/ws/v1/cluster/apps/{left.id}/state", {"state": "KILLED"})
        self.hdfs.remove(self.directory(run))

    def _applications(self, **filters: str) -> dict[str, Application]:
        filters |= {"user": self.site.user, "applicationTypes": "yarn-service"}
        query = "/ws/v1/cluster/apps"
        listed = self.site.yarn.json("GET", query, None, deSelects="resourceRequests", **filters)
        return {
            each["name"]: Application(
                each["id"],
                each["state"],
                each["queue"],
                " ".join(each.get("diagnostics", "").split())[:400],
                each.get("runningContainers", 0),
                bool(each["numNonAMContainerPreempted"] or each["numAMContainerPreempted"]),
            )
            for each in (listed["apps"] or {}).get("app", ())
        }
