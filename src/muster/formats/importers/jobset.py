"""A JobSet. Each of its Jobs is a role, or all copies of one are if each has a single pod."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import accumulate

from muster.formats.importers import metadata
from muster.formats.importers.assembly import NO_LIMIT, reaction
from muster.formats.importers.pods import Pod, downward, job_with, read_pod
from muster.formats.importers.pods.template import refuse_second_worker, seconds
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.errors import quoted, suggestion
from muster.model.job.spec import variable_suffix

_PREFIX = "jobset.sigs.k8s.io/"
_EXCLUSIVE = f"alpha.{_PREFIX}exclusive-topology"
_BACKOFF_LIMIT = 6
_MAX_COPIES = 256


@dataclass(slots=True)
class _Replicated:
    name: str
    written: Field
    copies: int
    size: int  # of each copy
    roles: dict[str, Pod]

    @property
    def spec(self) -> Field:
        return self.written["template"]["spec"]

    def host(self, copy: int, pod: int) -> str:
        role, index = (self.name, copy) if self.size == 1 else (self.role(copy), pod)
        return f"$(MUSTER_HOSTS_{variable_suffix(role)}[{index}])"

    def role(self, copy: int) -> str:
        return self.name if self.copies == 1 or self.size == 1 else f"{self.name}-{copy}"


def read_job_set(manifest: Field) -> Fields:
    spec, job = manifest["spec"].required(), metadata.identity(manifest) | {"dialect": "kubernetes"}
    spec.skip("managedBy")
    metadata.refuse_suspended(manifest, spec["suspend"])
    sets = {each.name: each for each in map(_replicated, spec["replicatedJobs"].required().items())}
    sets = {name: each for name, each in sets.items() if each.copies}
    if not sets:
        raise spec["replicatedJobs"].error("has no replicas, so there is nothing to run")
    name, network = job.get("name", ""), spec["network"]
    network.skip("enableDNSHostnames", "publishNotReadyAddresses")
    known = {
        **downward.USUAL,
        f"{_PREFIX}jobset-name": name,
        f"{_PREFIX}jobset-uid": "$(MUSTER_JOB)",
    }
    known[f"{_PREFIX}global-replicas"] = str(sum(each.copies for each in sets.values()))
    if leader := spec["coordinator"]:
        place = leader["jobIndex"].integer(0), leader["podIndex"].integer(0)
        known[f"{_PREFIX}coordinator"] = _named(leader["replicatedJob"], sets).host(*place)
    firsts = accumulate((each.copies for each in sets.values()), initial=0)
    for each, first in zip(sets.values(), firsts, strict=False):
        _read_pods(each, name, first, known)
    job |= _failures(spec["failurePolicy"], sets) | _success(spec["successPolicy"], sets)
    _order(spec["startupPolicy"], sets)
    _keep_apart(manifest["metadata"]["annotations"][_EXCLUSIVE], sets)
    limits = {seconds(each.spec["activeDeadlineSeconds"]) for each in sets.values()}
    for each in sets.values() if len(limits) > 1 else ():
        each.spec["activeDeadlineSeconds"].refuse("a job has one `timeout`; give all Jobs the same")
    domain = rf"(?:\.{re.escape(network['subdomain'].text(name))})?"
    hosts = {
        each.role(copy): rf"{re.escape(f'{name}-{each.name}')}-"
        + (r"(\d+)-0" if each.size == 1 else rf"{copy}-(\d+)")
        + domain
        for each in sets.values()
        for copy in range(1 if each.size == 1 else each.copies)
    }
    pods = {role: pod for each in sets.values() for role, pod in each.roles.items()}
    return job_with(job | compact(timeout=limits.pop()), pods, hosts)


def _replicated(written: Field) -> _Replicated:
    spec = written["template"].required()["spec"].required()
    parallel = spec["parallelism"].integer(1, minimum=1)
    size = spec["completions"].integer(parallel, minimum=1)
    if size > parallel:
        spec["completions"].refuse("a JobSet's pods all run at once here; raise `parallelism`")
    copies = written["replicas"].integer(1, maximum=100_000 if size == 1 else _MAX_COPIES)
    if not copies:
        written.ignore("it has no replicas")
    return _Replicated(written["name"].required().text(), written, copies, size, {})


def _read_pods(each: _Replicated, set_name: str, first: int, known: dict[str, str | None]) -> None:
    each.written.skip("groupName")
    each.spec.skip("podReplacementPolicy")
    is_indexed = each.spec["completionMode"].choice("Indexed", "NonIndexed") != "NonIndexed"
    is_folded = each.size == 1 and each.copies > 1
    for copy in range(1 if is_folded else each.copies):
        index, pod_index = ("$(MUSTER_INDEX)", "0") if is_folded else (str(copy), "$(MUSTER_INDEX)")
        overall = str(first + copy) if not is_folded else None if first else index
        job_name = f"{set_name}-{each.name}-{index}"
        own = {
            downward.NAME: f"{job_name}-{pod_index}-$(MUSTER_JOB)",
            downward.COMPLETION_INDEX: pod_index if is_indexed else "",
            **dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), job_name),
            f"{_PREFIX}replicatedjob-name": each.name,
            f"{_PREFIX}replicatedjob-replicas": str(each.copies),
            f"{_PREFIX}job-index": index,
            f"{_PREFIX}job-global-index": overall,
        }
        pod = each.roles[each.role(copy)] = read_pod(each.spec["template"], known=known | own)
        refuse_second_worker(pod)
        pod.spec.skip("restartPolicy")  # either way, `backoffLimit` counts its restarts
        pod.role["replicas"] = each.copies if is_folded else each.size
        pod.add_env(**({"JOB_COMPLETION_INDEX": pod_index} if is_indexed else {}))


def _named(field: Field, sets: dict[str, _Replicated]) -> _Replicated:
    if (name := field.required().text()) not in sets:
        raise field.error(f"there is no replicated job {quoted(name)}; {suggestion(name, sets)}")
    return sets[name]


def _failures(policy: Field, sets: dict[str, _Replicated]) -> Fields:
    """A pod restarts until its Job has no `backoffLimit` left. Then the set's policy decides."""
    restarts, actions = policy["maxRestarts"].integer(0), dict[str, str]()
    policy.skip("restartStrategy")
    for rule in policy["rules"].items():
        rule.skip("name")
        known = "FailJobSet", "RestartJobSet", "RestartJobSetAndIgnoreMaxRestarts"
        for target in rule["targetReplicatedJobs"].texts() or sets:
            actions.setdefault(target, rule["action"].required().choice(*known))
    for name, each in sets.items():
        action, limit = actions.get(name, "RestartJobSet"), each.spec["backoffLimit"]
        is_endless, own = action.endswith("MaxRestarts"), limit.integer(_BACKOFF_LIMIT)
        if is_endless and own:
            raise limit.error(f"must be 0 with {action}, since Muster limits a job's restarts")
        then = "restart_job" if is_endless or (restarts and action != "FailJobSet") else "fail"
        on = reaction("failed", then, NO_LIMIT if is_endless else None)
        if own:
            on = reaction(["failed", "lost"], "restart_task", own) | {"then": then}
        for pod in each.roles.values():
            pod.role["on"] = [on]
    return compact(retries=restarts or None)


def _success(policy: Field, sets: dict[str, _Replicated]) -> Fields:
    targets = [_named(each, sets) for each in policy["targetReplicatedJobs"].items()]
    if policy["operator"].choice("All", "Any") != "Any":
        return compact(completion=compact(roles=[role for each in targets for role in each.roles]))
    for each in targets or sets.values():
        for pod in each.roles.values():
            pod.role["completion"] = {"min_succeeded": each.size}
    return {}


def _order(policy: Field, sets: dict[str, _Replicated]) -> None:
    in_order = policy["startupPolicyOrder"].choice("AnyOrder", "InOrder") == "InOrder"
    earlier: list[str] = []
    for each in sets.values():
        after = dict.fromkeys(earlier if in_order else (), "ready")
        for other in each.written["dependsOn"].items():
            is_ready = other["status"].required().choice("Ready", "Complete") == "Ready"
            after |= dict.fromkeys(
                _named(other["name"], sets).roles, "ready" if is_ready else "succeeded"
            )
        for pod in each.roles.values():
            pod.role["starts_after"] = after
        earlier = [*each.roles]


def _keep_apart(of_all: Field, sets: dict[str, _Replicated]) -> None:
    """Each Job has one value of the label to itself."""
    placed: dict[str, str] = {}
    for each in sets.values():
        label = each.written["template"]["metadata"]["annotations"][_EXCLUSIVE] or of_all
        for role, pod in each.roles.items() if label else ():
            per = metadata.topology_key(label)
            if each.size == 1:
                pod.role["max_per"] = {per: 1}
            else:
                pod.role["affinity"] = [{"role": role, "per": per}]
            pod.role["anti_affinity"] = [
                {"role": r, "per": per} for r in placed if placed[r] == per
            ]
            placed[role] = per
