"""How soon gangs of 10 are placed: by Muster, by Volcano, and by Kueue with kube-scheduler.

    python benchmarks/kubernetes_gangs.py [--volcano PROGRAM CRDS] [--kueue PROGRAM CRDS]
        [--nodes 1000] [--gangs 500] [--rounds 3] [--smallest]

PROGRAM is Volcano's scheduler or Kueue's manager, and CRDS the directory of its definitions. The
trials are as in kubernetes_placing.py. The peers run with no webhook, and 5,000 requests a second.
Volcano gets PodGroups and pods directly, which spares it its controller. Kueue gets suspended Jobs.
Both get the pod that Muster makes or, with --smallest, the smallest that Kubernetes takes. Needs
root, for a network of its own. Exits 1 unless Muster is the soonest.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import network
import psutil
from kubernetes_placing import SMALLEST, Result, by_muster, musters_pod, timed
from kubernetes_plane import PODS, TOOLS, Plane, control_plane, each
from ratios import times_sooner

SIZE = 10
_VOLCANO, _KUEUE = "scheduling.volcano.sh/v1beta1", "kueue.x-k8s.io/v1beta2"
_VOLCANO_PLUGINS = {
    "actions": "enqueue, allocate",
    "tiers": [{"plugins": [{"name": name} for name in ("gang", "predicates", "proportion")]}],
}

Pod = dict[str, Any]
Submit = Callable[[str], Awaitable[None]]  # takes a gang's name


def kubectl(plane: Plane, *arguments: str | Path, given: object = None) -> None:
    command = [TOOLS / "kubectl", "--kubeconfig", plane.kubeconfig, "--cache-dir=kubectl"]
    text = json.dumps(given).encode()
    options: dict[str, Any] = {"cwd": plane.folder, "stdout": subprocess.DEVNULL}
    subprocess.run([*command, *arguments], input=text, check=True, **options)


def define(plane: Plane, definitions: Path, *objects: dict[str, Any]) -> None:
    kubectl(plane, "create", "-f", definitions)
    kubectl(plane, "wait", "--for=condition=Established", "crd", "--all")
    kubectl(
        plane, "create", "-f", "-", given={"apiVersion": "v1", "kind": "List", "items": objects}
    )


def named(version: str, kind: str, name: str, **fields: object) -> dict[str, Any]:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


async def after_warm_up(plane: Plane, gangs: int, placer: psutil.Process, submit: Submit) -> Result:
    await submit("warm-up")
    async with asyncio.timeout(120):
        await plane.until_placed(SIZE, asyncio.Event())
    names = [f"gang-{number}" for number in range(gangs)]
    return await timed(plane, (gangs + 1) * SIZE, placer, lambda: each(submit, names))


async def by_volcano(plane: Plane, gangs: int, pod: Pod, program: Path, crds: Path) -> Result:
    define(plane, crds, named(_VOLCANO, "Queue", "default", spec={"weight": 1}))
    open_queue = "--subresource=status", "--type=merge", '--patch={"status": {"state": "Open"}}'
    kubectl(plane, "patch", "queue", "default", *open_queue)
    (plane.folder / "volcano").mkdir()  # it watches the whole directory
    (settings := plane.folder / "volcano/settings").write_text(json.dumps(_VOLCANO_PLUGINS))
    scheduler = plane.start(
        program, f"--kubeconfig={plane.kubeconfig}", f"--scheduler-conf={settings}",
        "--leader-elect=false", "--kube-api-qps=5000", "--kube-api-burst=5000",
        "--percentage-nodes-to-find=1", "--minimum-feasible-nodes=10", "--cache-dumper=false",
        "--minimum-percentage-nodes-to-find=1",
    )  # fmt: skip

    async def submit(gang: str) -> None:
        group = named(_VOLCANO, "PodGroup", gang, spec={"minMember": SIZE, "queue": "default"})
        await plane.client.create(f"/apis/{_VOLCANO}/namespaces/default/podgroups", group)
        spec = pod["spec"] | {"nodeName": None, "schedulerName": "volcano"}
        for index in range(SIZE):
            own = {"name": f"{gang}-{index}", "annotations": {"scheduling.k8s.io/group-name": gang}}
            await plane.client.create(PODS, {"metadata": pod["metadata"] | own, "spec": spec})

    return await after_warm_up(plane, gangs, scheduler, submit)


async def by_kueue(plane: Plane, gangs: int, pod: Pod, program: Path, crds: Path) -> Result:
    quotas = [{"name": "cpu", "nominalQuota": "1M"}, {"name": "memory", "nominalQuota": "1Pi"}]
    group = {"coveredResources": ["cpu", "memory"], "flavors": [{"name": "a", "resources": quotas}]}
    queue = {"namespaceSelector": {}, "resourceGroups": [group]}
    hooks, own = "admissionregistration.k8s.io/v1", {"namespace": "kube-system"}
    define(
        plane, crds,
        named(_KUEUE, "ResourceFlavor", "a"),
        named(_KUEUE, "ClusterQueue", "a", spec=queue),
        named(_KUEUE, "LocalQueue", "a", spec={"clusterQueue": "a"}),
        # It starts only once it has put its certificate in these.
        named("v1", "Secret", "", metadata={"name": "kueue-webhook-server-cert", **own}),
        named(hooks, "ValidatingWebhookConfiguration", "kueue-validating-webhook-configuration"),
        named(hooks, "MutatingWebhookConfiguration", "kueue-mutating-webhook-configuration"),
    )  # fmt: skip
    # And in a conversion webhook. With only one version left, that is never called.
    hook = {"clientConfig": {"url": "https://127.0.0.1:9443"}, "conversionReviewVersions": ["v1"]}
    conversion = {"strategy": "Webhook", "webhook": hook}
    edits = [
        {"op": "remove", "path": "/spec/versions/0"},
        {"op": "replace", "path": "/spec/conversion", "value": conversion},
    ]
    kinds = "localqueues", "clusterqueues", "workloads", "cohorts", "multikueueclusters"
    names = (f"{kind}.kueue.x-k8s.io" for kind in kinds)
    kubectl(plane, "patch", "crd", *names, "--type=json", f"--patch={json.dumps(edits)}")
    for suffix in ("crt", "key"):
        shutil.copy(plane.folder / f"apiserver.{suffix}", plane.folder / f"tls.{suffix}")
    settings = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        **own,
        "webhook": {"certDir": str(plane.folder)},
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"qps": 5000, "burst": 5000},
        "controller": {"groupKindConcurrency": {"Job.batch": 20, "Workload.kueue.x-k8s.io": 20}},
        "integrations": {"frameworks": ["batch/job"]},
        "featureGates": {"VisibilityOnDemand": False},
    }
    (plane.folder / "kueue.json").write_text(json.dumps(settings))
    access = f"--kubeconfig={plane.kubeconfig}"
    manager = plane.start(program, access, "--config=kueue.json", "--zap-log-level=error")
    plane.start_kube_scheduler()
    plane.start(
        "kube-controller-manager", access, "--secure-port=0", "--leader-elect=false",
        "--controllers=job", "--concurrent-job-syncs=20",
        "--kube-api-qps=5000", "--kube-api-burst=5000",
    )  # fmt: skip

    async def submit(gang: str) -> None:
        template = {"spec": pod["spec"] | {"nodeName": None, "restartPolicy": "Never"}}
        spec = {"suspend": True, "parallelism": SIZE, "completions": SIZE, "template": template}
        metadata = {"name": gang, "labels": {"kueue.x-k8s.io/queue-name": "a"}}
        job = {"metadata": metadata, "spec": spec}
        await plane.client.create("/apis/batch/v1/namespaces/default/jobs", job)

    return await after_warm_up(plane, gangs, manager, submit)


async def main(options: argparse.Namespace) -> bool:
    gangs, pod = options.gangs, SMALLEST if options.smallest else musters_pod(SIZE)
    trials = {"Muster": partial(by_muster, pods=gangs * SIZE, gang=SIZE, sqlite=False)}
    for name, trial in {"Volcano": by_volcano, "Kueue": by_kueue}.items():
        if paths := getattr(options, name.lower()):
            program, crds = (path.resolve() for path in paths)
            trials[name] = partial(trial, gangs=gangs, pod=pod, program=program, crds=crds)
    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(options.rounds):
        for name, run in trials.items():
            async with control_plane(options.nodes) as plane:
                times[name].append((await run(plane)).elapsed)
    for name, taken in times.items():
        spread = " ".join(f"{gangs * SIZE / seconds:.0f}" for seconds in taken)
        print(f"  {name:<8} {gangs * SIZE / median(taken):5.0f} pods/s   rounds: {spread}")
    ours = times.pop("Muster")
    return min((times_sooner(ours, *peer) for peer in times.items()), default=0) > 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("nodes", 1000), ("gangs", 500), ("rounds", 3)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    for flag in ("volcano", "kueue"):
        parser.add_argument(f"--{flag}", type=Path, nargs=2, metavar=("PROGRAM", "CRDS"))
    parser.add_argument("--smallest", action="store_true")
    arguments = parser.parse_args()
    if not (network.can_confine() and (arguments.volcano or arguments.kueue)):
        parser.error("needs root, and --volcano or --kueue")
    network.confine()
    raise SystemExit(not asyncio.run(main(arguments)))
