"""Checks of a whole engine: against the records alone, and against a rebuilt scheduler."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator

from muster.engine import Engine
from muster.model.state.job import Attempt, Job, JobState
from muster.scheduler import quota
from muster.scheduler.backfill.reservations import may_backfill
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import ignoring
from muster.scheduler.state.queue_tree import Association


def live_attempts(engine: Engine) -> Iterator[tuple[Job, Attempt]]:
    for job in engine.jobs.values():
        yield from ((job, a) for a in job.attempts.values() if a.outcome is None)


def check_nodes(engine: Engine, grown: set[str]) -> None:
    """No node that has just been given a task is over its size, on any resource or device."""
    used: dict[str, Counter[str | int]] = defaultdict(Counter)
    ports: Counter[tuple[str, int]] = Counter()
    for job, attempt in live_attempts(engine):
        role = job.spec.roles[attempt.role]
        for name, amount in role.request.items():
            if not (job.spec.best_effort and name == "cpu"):
                used[attempt.node][name] += amount
        gpu = role.request.get("gpu", 0)
        assert len(set(attempt.devices)) == -(-gpu // 1000)
        used[attempt.node].update(dict.fromkeys(attempt.devices, min(gpu, 1000)))
        ports.update((attempt.node, port) for port in role.ports.values() if port)
    assert max(ports.values(), default=1) == 1
    for name in grown:
        node = engine.nodes[name]
        assert node.ready
        assert not node.cordoned
        for key, amount in used[name].items():
            assert amount <= (1000 if isinstance(key, int) else node.resources.get(key, 0))
            assert isinstance(key, str) or key < node.resources["gpu"] // 1000


def queue_use(engine: Engine) -> dict[str, Counter[str]]:
    """By queue, with its descendants, and by `queue/user`. `jobs` counts the running ones."""
    used: dict[str, Counter[str]] = defaultdict(Counter)
    for job in engine.jobs.values():
        live = [attempt for attempt in job.attempts.values() if attempt.outcome is None]
        parts = job.queue.split(".")
        for path in (".".join(parts[: depth + 1]) for depth in range(len(parts))):
            for key in (path, f"{path}/{job.submitter.user}"):
                used[key]["jobs"] += bool(live)
                for attempt in live:
                    used[key].update(job.spec.roles[attempt.role].request)
    return used


def check_quotas(engine: Engine, before: dict[str, Counter[str]]) -> None:
    """Use may be above a limit that was lowered, but never rises above one."""
    used = queue_use(engine)
    for path, _, queue in engine.queues.walk():
        caps = {path: (queue.max, queue.max_running)}
        if queue.per_user:
            users = (key for key in used if key.startswith(f"{path}/"))
            caps |= dict.fromkeys(users, (queue.per_user.max, queue.per_user.max_running))
        for key, (cap, running) in caps.items():
            for name, bound in {**cap, "jobs": 10**6 if running is None else running}.items():
                assert used[key][name] <= max(bound, before[key][name]), (key, name)


def check_gangs(engine: Engine) -> None:
    """Promise 3: a job holds its whole minimum, in one cluster and as constrained, or nothing."""
    for job in engine.jobs.values():
        if job.state is JobState.QUEUED:
            assert not job.attempts
            continue
        for name, role in job.spec.roles.items():
            indexes = {index for owner, index in job.attempts if owner == name}
            assert set(range(role.replicas.min)) <= indexes <= set(range(role.replicas.max))
        live = [a for a in job.attempts.values() if a.outcome is None and a.node in engine.nodes]
        nodes = [engine.nodes[attempt.node] for attempt in live]
        assert len({node.cluster for node in nodes}) <= 1
        assert not job.spec.within or len({node.labels["rack"] for node in nodes}) <= 1
        assert not job.spec.max_per or len({node.name for node in nodes}) == len(nodes)
        assert all(job.spec.select.items() <= node.labels.items() for node in nodes)


def check_nothing_idles(engine: Engine, now: float) -> None:
    """Promise 5: no pending request could start, found without the scheduler's shortcuts."""
    state = engine.scheduler._state
    for job in state.jobs.values():
        for request in job.requests:
            if request.rank is None or job.assoc.queue.strict:
                continue
            ignored = [claim for claim in state.reservations if may_backfill(request, claim, now)]
            with ignoring(ignored):
                blocked = (
                    quota.exceeded_limit(request, ignored)
                    or not state.placer.would_fit(request.gang, job)
                    or (
                        state.reserved_quota.owners
                        and quota.reserved_shortfall(state, request, now)
                    )
                )
            assert blocked, f"{job.id} waits beside capacity that it could use"


def check_equals_rebuilt(engine: Engine, now: float) -> None:
    rebuilt = Engine.restore(copy.deepcopy(engine.snapshot()), now).scheduler
    assert _derived(engine.scheduler._state) == _derived(rebuilt._state)
    assert engine.scheduler.estimates(everything=True) == rebuilt.estimates(everything=True)
    _check_indexes(engine.scheduler._state)


def _derived(state: SchedulerState) -> dict[str, object]:
    """All that follows from the records. Claims do not: they are planned again after a restart."""
    claimed: Counter[object] = Counter()
    for claim in state.claims:
        if not claim.is_reservation and not claim.is_move:
            claimed.update(dict.fromkeys(claim.request.job.assoc.path, claim.request.gang.charge))
    unpack = state.layout.unpack
    tenants = [*state.tree.queues.values(), *state.tree.assocs]
    with ignoring(list(state.claims)):
        nodes = {n: (unpack(h.free), list(h.devices)) for n, h in state.cluster.nodes.items()}
    return {
        "nodes": nodes,
        "idle": unpack(state.cluster.all_nodes.idle()),
        "tenants": {
            tuple(above.name for above in a.path): (
                a.jobs,
                unpack(a.used),
                unpack(a.settled - claimed[a]),
            )
            for a in tenants
            if a.jobs or a.used or a.pending_delta
        },
        "limits": {
            (job.id, limit.queue.name, limit.kind): limit.used
            for job in state.jobs.values()
            for limit in job.limits
        },
        "requests": {
            (job.id, request.role)
            for job in state.jobs.values()
            for request in job.requests
            if not job.terminating
        },
        "counts": (
            sum(map(len, state.running.cheap_to_preempt.values())),
            state.running.preemptible,
        ),
        "leaving": {job.id: job.terminating for job in state.terminating},
    }


def _check_indexes(state: SchedulerState) -> None:
    """Each node, ranking and index agrees with what it is derived from."""
    for node in state.cluster.nodes.values():
        before = node.free, node.claimed, node.devices
        node.recount()
        assert before == (node.free, node.claimed, node.devices)
    for wanted, node_set in state.cluster.node_sets.items():
        assert set(node_set.nodes()) == {
            h for h in state.cluster.nodes.values() if wanted.matches(h.spec)
        }
    queued = [t for job in state.jobs.values() for t in job.requests if t.rank is not None]
    assert state.pending.size == len(queued)
    assert state.pending.waiting == sum({1 << request.req_class.index for request in queued})
    heaps = {(request.job.assoc, request.req_class) for request in queued}
    heads = list(state.pending.in_order(state.tree.root))
    assert len(heads) == len(heaps)
    assert {(head.job.assoc, head.req_class) for head in heads} == heaps
    for queue in (state.tree.root, *state.tree.queues.values()):
        assert queue.ranked == sorted(queue.ranked)
        for share, _, tenant in queue.ranked:
            if not tenant.half_life and (
                queue.order.fair_share or not isinstance(tenant, Association)
            ):
                assert share == state.cluster.share(tenant.settled) / tenant.weight
