"""A user's permissions under a queue file. They need no engine, so any replica can check them."""

from __future__ import annotations

from collections import defaultdict
from itertools import chain

from muster.model.auth.grants import EVERYONE, Access, Level
from muster.model.auth.visibility import Visibility, is_within, queues_of
from muster.model.errors import Forbidden, Refused, quoted, suggestion
from muster.model.job import workflow
from muster.model.job.resolved import ResolvedJob
from muster.model.queue.restrictions import Restrictions
from muster.model.queue.spec import QueueConfig, QueueSpec
from muster.model.queue.user_queues import as_queue_name, queues_by_rules
from muster.model.state.job import Job, Submitter


class Permissions:
    def __init__(
        self,
        submitter: Submitter,
        config: QueueConfig,
        *,
        operator: bool = False,
        private: bool = False,
    ) -> None:
        self.submitter = submitter
        self.user = submitter.user
        self.private = private  # the owner of a private server, to whom all on it belongs
        self.operator = operator or private  # an admin, whatever the queue file says
        self.top = Level.ADMIN if self.operator else _level_from(config.access, submitter)
        self._config = config
        self._usable: set[str] = set()  # the queues that they have been found to submit to
        index = _grant_index(config)
        self._restrictions = index.restrictions
        self._personal = as_queue_name(submitter.user)
        self._by_rules = list(dict.fromkeys(queues_by_rules(config, submitter)))
        self._own = [*self._by_rules, *([self._personal] if self._has_personal_queue() else [])]
        self.grants = index.levels_of(submitter)
        on_demand = self._grants_on_demand()
        # Two users' names can make one queue's name, so a personal queue shows nobody else's jobs.
        shown = [path for path in on_demand if path.rpartition(".")[2] != self._personal]
        self.visibility = Visibility(
            submitter.user, (*self.grants, *shown), self.top >= Level.VIEWER
        )
        self.grants |= on_demand
        if not self._restrictions.assigns_queues:  # then the rules alone say who submits where
            self.grants |= dict.fromkeys(self._by_rules, Level.SUBMITTER)

    @property
    def is_admin(self) -> bool:
        return self.top is Level.ADMIN

    @property
    def submits_anywhere(self) -> bool:
        return max([self.top, *self.grants.values()]) >= Level.SUBMITTER

    def includes(self, others: Permissions) -> bool:
        covered = (self.level(queue) >= level for queue, level in others.grants.items())
        return self is others or (self.top >= others.top and all(covered))

    def level(self, queue: str) -> Level:
        above = (level for top, level in self.grants.items() if is_within(queue, top))
        return max([self.top, *above])

    def sees(self, job: Job) -> bool:
        return self.visibility.sees(job)

    def sees_queue(self, queue: str) -> bool:
        """A queue's ancestors limit it, so they are visible with it."""
        return bool(self.level(queue)) or any(is_within(path, queue) for path in self.grants)

    def owns(self, job: Job) -> bool:
        return self.private or self.visibility.owns(job)

    def level_in(self, job: Job) -> Level:
        return min(map(self.level, queues_of(job)))

    def may_manage(self, job: Job) -> bool:
        return self.owns(job) or (self.sees(job) and self.level_in(job) is Level.ADMIN)

    def may_enter(self, job: Job) -> bool:
        """A job in a personal queue stays in its owner's reach once such queues are closed."""
        was_personal = job.queue == self._personal and self._find_queue(job.queue) is None
        return self.level_in(job) >= Level.SUBMITTER or (was_personal and self.submits_anywhere)

    def authorize(self, spec: ResolvedJob, before: ResolvedJob | None = None) -> ResolvedJob:
        """Checks the queue and the precedence of a job, or of a change to the job `before`.

        Fills in each queue's full path, so that the job gets the queue that was checked.
        """
        plain = spec.priority <= 0 and spec.max_wait is None and not spec.jobs
        if self.operator or (plain and spec.queue in self._usable):
            return spec

        def place(part: ResolvedJob) -> ResolvedJob:
            queue = self._queue_for(part.queue)
            if self._restrictions.anywhere and not self.is_admin:
                held = before if before and before.queue == queue else None
                self._require_granted(part, queue, held)
            return part.replace(queue=queue)

        parts = tuple(workflow.each_job(spec, place))
        return spec.replace(jobs=parts) if spec.jobs else parts[0]

    def _require_granted(self, spec: ResolvedJob, queue: str, held: ResolvedJob | None) -> None:
        """Both put a job ahead of other queues' jobs. The scheduler applies stated limits."""
        raised = spec.priority > max(held.priority if held else 0, 0)
        if raised and not self._config.states(queue, "max_priority"):
            problem = f"queue {queue} allows a priority of at most 0, not {spec.priority}"
            fix = "lower it, or ask an admin to set the queue's `max_priority`"
            raise Refused.at(("priority",), f"{problem}; {fix}")
        hurried = spec.max_wait not in (None, held.max_wait if held else None)
        if hurried and not self._config.states(queue, "max_wait"):
            problem = f"queue {queue} lets no job go ahead of others after a wait"
            fix = "leave it out, or ask an admin to set the queue's `max_wait`"
            raise Refused.at(("max_wait",), f"{problem}; {fix}")

    def _queue_for(self, wanted: str | None) -> str:
        """A hidden queue is refused with the same message as one that does not exist."""
        for queue in [self._full_path(wanted)] if wanted else self._own:
            if self._exists(queue) and self.level(queue) >= Level.SUBMITTER:
                self._usable.add(queue)
                return queue
        leaves = [path for path, _, queue in self._config.walk() if not queue.queues]
        usable = {q for q in (*leaves, *self._own) if self.level(q) >= Level.SUBMITTER}
        if not wanted and len(usable) == 1:
            return usable.pop()
        if not usable:
            raise Forbidden(f"{self.user} may submit to no queue; ask an admin for the role")
        if not wanted:
            raise Refused.at(("queue",), f"name a queue; {suggestion('', usable)}")
        if self._exists(wanted) and self.sees_queue(wanted):
            problem = f"{self.user} is no submitter of queue {wanted}"
            raise Forbidden(f"{problem}; ask an admin for the role, or {suggestion('', usable)}")
        problem = f"there is no queue {quoted(wanted)} that you may use"
        raise Refused.at(("queue",), f"{problem}; {suggestion(wanted, usable)}")

    def _full_path(self, queue: str) -> str:
        return queue if self._exists(queue) else self._config.spelt_out(queue)

    def _exists(self, queue: str) -> bool:
        return queue in self._own or self._find_queue(queue) is not None

    def _find_queue(self, path: str) -> QueueSpec | None:
        found, below = None, self._config.queues
        for name in path.split("."):
            if (found := next((queue for queue in below if queue.name == name), None)) is None:
                break
            below = found.queues
        return found

    def _has_personal_queue(self) -> bool:
        """Beside queues with quotas or roles it is a way around them, unless the file offers it."""
        restrictions, template = self._restrictions, self._config.template
        offered = template and _level_from(template.access, self.submitter) >= Level.SUBMITTER
        return bool(
            not restrictions.in_queues
            or restrictions.caps_own_queues
            or offered
            or self.is_admin
            or self._find_queue(self._personal)
        )

    def _grants_on_demand(self) -> dict[str, Level]:
        """A template's roles hold only in the queues that the rules give this user."""
        config, grants = self._config, {}
        open_to_all = not (config.access and config.access.submitters)
        for path in self._own:
            parent = self._find_queue(path.rpartition(".")[0]) or config
            access = parent.template.access if parent.template else None
            level = _level_from(access, self.submitter)
            if access is None and parent is config and open_to_all:
                level = Level.SUBMITTER
            if level and self._find_queue(path) is None:
                grants[path] = level
        return grants


class _GrantIndex:
    """The queues' `access` by whom it names, since a tree may have thousands of both."""

    def __init__(self, config: QueueConfig) -> None:
        self.config = config
        self.restrictions = Restrictions.of(config)
        self._by_user: dict[str, list[tuple[str, Access]]] = defaultdict(list)
        self._by_group: dict[str, list[tuple[str, Access]]] = defaultdict(list)
        for path, _, queue in config.walk():
            if access := queue.access:
                for people in filter(None, (access.viewers, access.submitters, access.admins)):
                    for user in people.users:
                        self._by_user[user].append((path, access))
                    for group in people.groups:
                        self._by_group[group].append((path, access))

    def levels_of(self, submitter: Submitter) -> dict[str, Level]:
        named = [self._by_user.get(user, ()) for user in (EVERYONE, submitter.user)]
        named += [self._by_group.get(group, ()) for group in submitter.groups]
        return {path: access.level_of(submitter) for path, access in chain(*named)}


_latest = _GrantIndex(QueueConfig.model_construct())


def _grant_index(config: QueueConfig) -> _GrantIndex:
    global _latest
    if (index := _latest).config is not config:
        index = _latest = _GrantIndex(config)
    return index


def _level_from(access: Access | None, submitter: Submitter) -> Level:
    return access.level_of(submitter) if access else Level.NONE
