"""Checks of a whole engine: against the records alone, and against a rebuilt scheduler."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator

from muster.engine import Engine
from muster.model.state.job import Attempt, Job, JobState
from muster.scheduler import quota
from muster.scheduler.backfill.reservations import may_pass
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import lifted
from muster.scheduler.state.queue_tree import UserNode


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
        for key, (most, running) in caps.items():
            for name, bound in {**most, "jobs": 10**6 if running is None else running}.items():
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
    """Promise 5: no request in line could start, found without any of the scheduler's sleeping."""
    state = engine.scheduler._state
    for job in state.jobs.values():
        for ticket in job.tickets:
            if ticket.rank is None or job.member.queue.strict:
                continue
            passing = [hold for hold in state.reservations if may_pass(ticket, hold, now)]
            with lifted(passing):
                blocked = (
                    quota.exceeded_limit(ticket, passing)
                    or not state.placer.would_fit(ticket.gang, job)
                    or (state.keeping.keepers and quota.kept_from(state, ticket, now))
                )
            assert blocked, f"{job.id} waits beside capacity that it could use"


def check_equals_rebuilt(engine: Engine, now: float) -> None:
    rebuilt = Engine.restore(copy.deepcopy(engine.snapshot()), now).scheduler
    assert _ledger(engine.scheduler._state) == _ledger(rebuilt._state)
    assert engine.scheduler.learned(everything=True) == rebuilt.learned(everything=True)
    _check_indexes(engine.scheduler._state)


def _ledger(state: SchedulerState) -> dict[str, object]:
    """All that follows from the records. Holds do not: they are planned again after a restart."""
    pledged: Counter[object] = Counter()
    for hold in state.holds:
        if not hold.reservation and not hold.moving:
            pledged.update(dict.fromkeys(hold.ticket.job.member.path, hold.ticket.gang.charge))
    unpack = state.layout.unpack
    accounts = [*state.tree.queues.values(), *state.tree.members]
    with lifted(list(state.holds)):
        hosts = {n: (unpack(h.free), list(h.devices)) for n, h in state.cluster.hosts.items()}
    return {
        "hosts": hosts,
        "idle": unpack(state.cluster.everything.idle()),
        "accounts": {
            tuple(above.name for above in a.path): (
                a.jobs,
                unpack(a.used),
                unpack(a.settled - pledged[a]),
            )
            for a in accounts
            if a.jobs or a.used or a.shift
        },
        "limits": {
            (job.id, limit.queue.name, limit.kind): limit.used
            for job in state.jobs.values()
            for limit in job.limits
        },
        "requests": {
            (job.id, ticket.role)
            for job in state.jobs.values()
            for ticket in job.tickets
            if not job.leaving
        },
        "counts": (len(state.running.cheap), state.running.evictable),
        "leaving": {job.id: job.leaving for job in state.leaving},
    }


def _check_indexes(state: SchedulerState) -> None:
    """Each host, line and index agrees with what it is derived from."""
    for host in state.cluster.hosts.values():
        kept = host.free, host.hidden, host.devices
        host.recount()
        assert kept == (host.free, host.hidden, host.devices)
    for wanted, pool in state.cluster.pools.items():
        assert set(pool.hosts()) == {
            h for h in state.cluster.hosts.values() if wanted.matches(h.node)
        }
    in_line = [t for job in state.jobs.values() for t in job.tickets if t.rank is not None]
    assert state.backlog.size == len(in_line)
    assert state.backlog.waiting == sum({1 << ticket.shape.index for ticket in in_line})
    lanes = {(ticket.job.member, ticket.shape) for ticket in in_line}
    heads = list(state.backlog.in_order(state.tree.root))
    assert len(heads) == len(lanes)
    assert {(head.job.member, head.shape) for head in heads} == lanes
    for queue in (state.tree.root, *state.tree.queues.values()):
        assert queue.line == sorted(queue.line)
        for share, _, account in queue.line:
            if not account.half_life and (
                queue.order.fair_share or not isinstance(account, UserNode)
            ):
                assert share == state.cluster.share(account.settled) / account.weight
