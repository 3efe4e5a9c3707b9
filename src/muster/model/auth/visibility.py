"""Which jobs someone may see."""

from __future__ import annotations

from dataclasses import dataclass

from muster.model.state.job import Job


@dataclass(frozen=True, slots=True)
class Visibility:
    """A user's own jobs, and all in some queues and below them."""

    user: str
    queues: tuple[str, ...] = ()
    everything: bool = False

    def covers(self, queue: str) -> bool:
        return self.everything or any(is_within(queue, top) for top in self.queues)

    def holds(self, user: str, queue: str) -> bool:
        return user == self.user or self.covers(queue)

    def sees(self, job: Job) -> bool:
        return self.owns(job) or all(map(self.covers, queues_of(job)))

    def owns(self, job: Job) -> bool:
        """Nobody owns external pods, since their user name is only a claim."""
        return job.submitter.user == self.user and job.external is None


def is_within(queue: str, top: str) -> bool:
    return queue == top or queue.startswith(f"{top}.")


def queues_of(job: Job) -> set[str]:
    """A workflow's jobs may be in several, and access to it needs a role in each."""
    return {job.queue, *(job.progress.queues if job.progress else ())}
