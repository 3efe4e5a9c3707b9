"""Required affinity and anti-affinity between pods, as rules about roles and jobs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from muster.formats.importers.metadata import topology_key
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.job.naming import as_job_name
from muster.model.job.pod_patch import at

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_KINDS = {"podAffinity": "affinity", "podAntiAffinity": "anti_affinity"}
_ROLE_LABELS = (
    "volcano.sh/task-spec", "training.kubeflow.org/replica-type", "replica-type", "spark-role",
    "FC_TASKROLE_NAME", "jobset.sigs.k8s.io/replicatedjob-name", "training.kubeflow.org/job-role",
    "pytorch-replica-type", "tf-replica-type", "mpi_role_type", "ray.io/group",
)  # fmt: skip
_JOB_LABELS = (
    "job-name", "batch.kubernetes.io/job-name", "volcano.sh/job-name", "FC_FRAMEWORK_NAME",
    "training.kubeflow.org/job-name", "jobset.sigs.k8s.io/jobset-name", "pytorch-job-name",
    "tf-job-name", "mpi_job_name", "sparkoperator.k8s.io/app-name", "ray.io/cluster",
    "leaderworkerset.sigs.k8s.io/name",
)  # fmt: skip

_Labels = Mapping[str, object]


@dataclass(frozen=True, slots=True)
class _Selector:
    rules: tuple[tuple[str, str, tuple[object, ...]], ...]  # a key, an operator and values

    @classmethod
    def of(cls, term: object) -> _Selector:
        exact, listed = (at(term, "labelSelector", k) for k in ("matchLabels", "matchExpressions"))
        rules = [(key, "In", (value,)) for key, value in _mapping(exact).items()]
        return cls(
            (
                *rules,
                *(
                    (str(at(r, "key")), str(at(r, "operator")), (*_list(at(r, "values")),))
                    for r in _list(listed)
                ),
            )
        )

    def matches(self, labels: _Labels) -> bool:
        return all(
            (key in labels if operator.endswith(("Exists", "Exist")) else labels.get(key) in values)
            == (operator in ("In", "Exists"))
            for key, operator, values in self.rules
        )

    def values(self, keys: Sequence[str]) -> list[str]:
        return [
            str(v) for key, how, values in self.rules if key in keys and how == "In" for v in values
        ]

    @property
    def shared_name(self) -> str:
        """For the jobs that it picks by labels of the user's own, whatever their names."""
        own = [rule for rule in self.rules if rule[0] not in _ROLE_LABELS]
        words = (str(word).rpartition("/")[2] for key, _, values in own for word in (key, *values))
        return "" if self.values(_JOB_LABELS) else as_job_name("-".join(words))


def apply(
    job: Fields,
    specs: Mapping[str, Field],
    labels: Mapping[str, _Labels],
    roles: Mapping[str, Fields],
) -> None:
    """Adds to the job and its roles. `specs` and `labels` are those of each role's pods."""
    name, objects = job.get("name", ""), next(iter(specs.values())).reader.objects
    whole = {
        role: {**dict.fromkeys(_JOB_LABELS, name), **dict.fromkeys(_ROLE_LABELS, role), **own}
        for role, own in labels.items()
    }
    terms = [
        (role, kind, term)
        for role, spec in specs.items()
        for kind in _KINDS
        for term in spec["affinity"][kind][REQUIRED].items()
    ]
    in_file = [_Selector.of(term) for listed in _find(objects, REQUIRED) for term in _list(listed)]
    known_as = _known_as(
        [*(_Selector.of(term.value) for *_, term in terms), *in_file], whole.values()
    )
    others = {
        str(at(each, "metadata", "name")): [*map(_mapping, _find(at(each, "spec"), "labels"))]
        for each in objects
        if at(each, "metadata", "name") != name and str(at(each, "kind")).endswith("Job")
    }
    for role, kind, term in terms:
        selector, per = _Selector.of(term.value), topology_key(term["topologyKey"].required())
        term["labelSelector"].required().skip()
        own = [each for each in whole if selector.matches(whole[each])]
        jobs = [each for each in selector.values(_JOB_LABELS) if each != name] + [
            _known_as(in_file, theirs) or other
            for other, theirs in others.items()
            if any(map(selector.matches, theirs))
        ]
        if not (own or jobs) or term["namespaceSelector"].value is not None:
            patched = roles[role]["pod"].setdefault("patch", {}).setdefault("spec", {})
            listed = (
                patched.setdefault("affinity", {}).setdefault(kind, {}).setdefault(REQUIRED, [])
            )
            listed.append(term.copy())
            continue
        term.skip("namespaces")
        rules = roles[role].setdefault(_KINDS[kind], [])
        if kind == "podAffinity":
            rules += _beside(job, role, own, jobs, per, everyone=len(own) == len(whole))
            continue
        if role in own:
            roles[role].setdefault("max_per", {})[per] = 1
        rules += [{"role": each, "per": per} for each in own if each != role]
        rules += [{"job": each, "per": per} for each in dict.fromkeys(jobs)]
        if own and (shared := known_as if selector.shared_name else name if "array" in job else ""):
            job["known_as"] = known_as = known_as or shared
            which = [None] if len(own) == len(whole) else own
            more = (compact(job=known_as, role=each, per=per) for each in which)
            rules += [rule for rule in more if rule not in rules]
    job |= compact(known_as=known_as)


def _beside(
    job: Fields, role: str, own: list[str], jobs: list[str], per: str, *, everyone: bool
) -> list[Fields]:
    if everyone and job.setdefault("within", per) == per:
        return []
    if own:
        return [{"role": role if role in own else own[0], "per": per}]
    return [{"job": jobs[0], "per": per}]


def _known_as(selectors: Sequence[_Selector], pods: Any) -> str:
    matching = (each for each in selectors if each.shared_name and any(map(each.matches, pods)))
    return next((each.shared_name for each in matching), "")


def _find(value: object, key: str) -> Iterator[object]:
    """The values of this key, at any depth."""
    if isinstance(value, Mapping):
        yield from [value[key]] if key in value else ()
        value = [*value.values()]
    for inner in _list(value):
        yield from _find(inner, key)


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _list(value: object) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else ()
