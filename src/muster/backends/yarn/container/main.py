"""Takes one task of a run, and waits until all the others have a container too."""

from __future__ import annotations

import base64
import io
import json
import os
import re
import sys
import time
from pathlib import Path

from muster.backends.yarn import layout
from muster.backends.yarn.container.supervisor import Supervisor, persist
from muster.backends.yarn.layout import GIVEN_BACK, WAITING, WHOLE, Orders
from muster.backends.yarn.rest import Rest
from muster.backends.yarn.webhdfs import WebHdfs


def main() -> int:
    settings, position, *tasks = sys.argv[1:]
    given, task = json.loads(settings), tasks[int(position)]
    identity = _delegation() or {"user.name": given["user"]}
    hdfs, run = WebHdfs(Rest(given["hdfs"], identity)), given["run"]
    claim = f"{run}/{task},at,{os.environ['NM_HOST']},{os.environ['CONTAINER_ID']}"
    if not persist(lambda: hdfs.rename(f"{run}/{task}.json", claim) or hdfs.exists(claim)):
        return 0  # an application master that restarts asks again for tasks that have ended
    text = persist(lambda: hdfs.read(claim)).decode()
    persist(lambda: hdfs.write(claim, b""))
    orders = Orders(**json.loads(text))
    if not (nodes := _gather(hdfs, run, orders)):
        return 0
    known = {stand_in: nodes[peer] for stand_in, peer in orders.hosts.items()}
    known[layout.HERE] = json.dumps(str(Path.cwd()))[1:-1]
    text = re.sub("|".join(map(re.escape, known)), lambda found: known[found[0]], text)
    supervisor = Supervisor(hdfs, f"{run}/{task}", Orders(**json.loads(text)))
    return supervisor.run(given["file_system"], identity)


def _gather(hdfs: WebHdfs, run: str, orders: Orders) -> dict[str, str] | None:
    """Each task's node, unless the run is not to begin."""
    began = time.monotonic()
    while WAITING in (names := persist(lambda: hdfs.listing(run))) or WHOLE in names:
        claims, waited = layout.claims(names), time.monotonic() - began
        if WHOLE in names:
            return {task: claim.node for task, claim in claims.items()}
        if (is_whole := len(claims) == len(orders.hosts)) or waited > orders.gang_timeout:
            verdict = f"{run}/{WHOLE if is_whole else GIVEN_BACK}"
            persist(lambda: hdfs.rename(f"{run}/{WAITING}", verdict))  # noqa: B023
        else:
            time.sleep(min(0.1 + waited / 10 + len(claims) / 100, 5))
    return None


def _delegation() -> dict[str, str]:
    """With Kerberos, YARN gives each container a token for HDFS, which it renews."""
    path = os.environ.get("HADOOP_TOKEN_FILE_LOCATION")
    data = Path(path).read_bytes() if path else b""
    stream = io.BytesIO(data)
    if stream.read(5) != b"HDTS\0":
        return {}

    def number() -> int:
        first = int.from_bytes(stream.read(1), signed=True)
        return first if first >= -112 else int.from_bytes(stream.read(-112 - first))

    for _ in range(number()):
        stream.read(number())  # its alias
        start = stream.tell()
        _identifier, _password, kind, _service = (stream.read(number()) for _ in range(4))
        if kind == b"HDFS_DELEGATION_TOKEN":
            token = base64.urlsafe_b64encode(data[start : stream.tell()])
            return {"delegation": token.decode().rstrip("=")}
    return {}
