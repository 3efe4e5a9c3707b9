"""Volcano's tasks, with their lifecycle and restart policies as reactions."""

from __future__ import annotations

from dataclasses import dataclass

from muster.formats.importers.assembly import NO_LIMIT, reaction
from muster.formats.importers.pods import Pod
from muster.formats.parsing.fields import Field, Fields, compact

_RUNS_BY_DEFAULT = 3
_EXIT = "exitCode"
_EVENTS = ("*", "PodFailed", "PodEvicted", "PodPending", "TaskCompleted", "TaskFailed", "Unknown")
_ACTIONS = {
    "RestartJob": "restart_job",
    "RestartTask": "restart_role",
    "RestartPartition": "restart_role",
    "RestartPod": "restart_task",
    "AbortJob": "fail",
    "TerminateJob": "fail",
    "CompleteJob": "complete",
}
_APPROXIMATE = {
    "AbortJob": "the job fails instead; `muster rerun` submits it again",
    "RestartPartition": "the whole role restarts",
}


@dataclass(slots=True)
class VolcanoTask:
    """One entry of a Volcano Job's `tasks`."""

    name: str
    spec: Field
    pod: Pod
    replicas: int
    min_available: int
    completes_job: bool = False


@dataclass(frozen=True, slots=True)
class _Policy:
    event: str
    action: str
    origin: Field
    exit_code: int | None = None


def apply(spec: Field, tasks: list[VolcanoTask], gang: int) -> Fields:
    """Gives the tasks' roles their reactions, and returns the job's fields."""
    # `maxRetry` counts runs, the first included.
    retries = spec["maxRetry"].located((spec["maxRetry"].integer(0) or _RUNS_BY_DEFAULT) - 1)
    shared = _read(spec["policies"])
    lists = [_read(task.spec["policies"]) + shared for task in tasks]
    for task, policies in zip(tasks, lists, strict=True):
        task.completes_job = _completes(policies)
    completing = [task for task in tasks if task.completes_job]
    total, successes = sum(task.replicas for task in tasks), spec["minSuccess"].integer(minimum=1)
    # Without a policy a failed pod stays failed, and the others run on.
    counts_failures = gang < total and not completing and not successes
    for task, policies in zip(tasks, lists, strict=True):
        fatal = total == 1 or (task.completes_job and len(completing) == 1 and not successes)
        otherwise = "fail" if fatal else None if counts_failures else "ignore"
        task.pod.role["on"] = _on_failure(task, policies, retries, otherwise)
        _add_on_loss(task.pod.role["on"], policies, retries)

    completion = compact(min_succeeded=successes)
    ignoring = any(rule["do"] == "ignore" for task in tasks for rule in task.pod.role["on"])
    if len(completing) == 1 and not successes:
        completion["roles"] = [completing[0].name]
    elif completing:
        for task in completing:
            task.pod.role["completion"] = {"min_succeeded": task.replicas}
    elif counts_failures and any(task.pod.restart_policy == "Never" for task in tasks):
        completion["min_failed"] = total - gang + 1
    elif ignoring and not successes:
        completion["min_succeeded"] = total
    restarts = any(p.action.startswith("restart") for policies in lists for p in policies)
    evicted = _first(shared, "PodEvicted")
    ends = evicted and evicted.action in ("fail", "complete")
    return compact(
        retries=retries if restarts and retries else None,
        on=[reaction("preempted", evicted.action)] if evicted and ends else None,
        completion=completion,
    )


def _read(written: Field) -> list[_Policy]:
    policies = []
    for policy in written.items():
        name = policy["action"].required().choice(*_ACTIONS, "ResumeJob")
        if name == "ResumeJob":
            policy["action"].refuse("only `muster resume` resumes a job")
        if name in _APPROXIMATE:
            policy["action"].warn(_APPROXIMATE[name])
        events = [*filter(None, [policy["event"]]), *policy["events"].items()]
        is_final = _ACTIONS[name] in ("fail", "complete")
        if is_final and any(event.text() in ("PodEvicted", "*") for event in events):
            policy["timeout"].refuse("Muster acts at once, and would end a job that may recover")
        policy["timeout"].ignore("Muster acts at once")
        if bool(events) == bool(policy[_EXIT]):
            raise policy.error("give either an `event` or an `exitCode`")
        if policy[_EXIT]:
            policies.append(
                _Policy(_EXIT, _ACTIONS[name], policy, policy[_EXIT].integer(minimum=1))
            )
        for field in events:
            if (event := field.choice(*_EVENTS)) in ("PodPending", "Unknown"):
                field.ignore("a job that waits has no pods, and a gang is never partly placed")
            else:
                policies.append(_Policy(event, _ACTIONS[name], field))
    return policies


def _first(policies: list[_Policy], event: str) -> _Policy | None:
    return next((policy for policy in policies if policy.event in (event, "*")), None)


def _completes(policies: list[_Policy]) -> bool:
    policy = _first(policies, "TaskCompleted")
    if policy and policy.action != "complete" and policy.event != "*":
        policy.origin.refuse("a role's success can only complete the job; use CompleteJob")
    return policy is not None and policy.action == "complete"


def _on_failure(
    task: VolcanoTask, policies: list[_Policy], retries: int, otherwise: str | None
) -> list[Fields]:
    restart = task.pod.restart_policy
    in_place = _restart_in_place(task, _first(policies, "TaskFailed"), restart)
    if restart in ("Always", "OnFailure"):
        for policy in policies:
            if policy.event in ("PodFailed", _EXIT):
                policy.origin.warn(
                    f"never happens to {task.name}, whose restartPolicy is {restart}"
                )
        return [in_place]
    rules = []
    for policy in policies:
        if policy.event == _EXIT:
            rules.append({"exit_codes": policy.exit_code} | _reaction("", policy, retries))
        elif policy.event in ("PodFailed", "*"):
            return [*rules, _reaction("failed", policy, retries)]
    if not restart:
        task.pod.spec.warn("has no restartPolicy, and so would never end; OnFailure is assumed")
        return [*rules, in_place]
    restarts = retries and any(policy.action.startswith("restart") for policy in policies)
    needed = otherwise == "ignore" or (otherwise == "fail" and restarts)
    return rules + ([reaction("failed", otherwise)] if otherwise and needed else [])


def _restart_in_place(task: VolcanoTask, limit: _Policy | None, restart: str) -> Fields:
    """As the kubelet does: for ever, unless a policy waits for the task's `maxRetry`."""
    events: str | list[str] = ["failed", "succeeded"] if restart == "Always" else "failed"
    if limit is None or restart == "Never":
        task.spec["maxRetry"].ignore("it counts only restarts in place, for a TaskFailed policy")
        return reaction(events, "restart_task", NO_LIMIT)
    if limit.action == "complete":
        limit.origin.refuse("a job does not succeed by running out of restarts")
    allowed = task.spec["maxRetry"].integer(0, minimum=-1) or _RUNS_BY_DEFAULT
    rule = reaction(events, "restart_task", NO_LIMIT if allowed < 0 else allowed)
    return rule if limit.action == "fail" else rule | {"then": "restart_job"}


def _add_on_loss(rules: list[Fields], policies: list[_Policy], retries: int) -> None:
    """Without a policy, Volcano makes a deleted pod again. Muster's default is RestartJob."""
    policy = _first(policies, "PodEvicted")
    if policy is None or policy.action != "restart_job":
        rule = _reaction("lost", policy, retries) if policy else reaction("lost", "restart_task")
        if rules and rules[-1] == reaction("failed", rule["do"], NO_LIMIT):
            rules[-1]["event"] = ["failed", "lost"]
        else:
            rules.append(rule)


def _reaction(event: str, policy: _Policy, retries: int) -> Fields:
    # A reaction takes the job's `retries`, unless that is 0.
    none_left = policy.action.startswith("restart") and not retries
    return reaction(event, policy.origin.located(policy.action), 0 if none_left else None)
