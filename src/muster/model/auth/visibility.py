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
        """The user of pods that others create is only what those pods claim."""
        return job.submitter.user == self.user and job.external is None


def is_within(queue: str, top: str) -> bool:
    return queue == top or queue.startswith(f"{top}.")


def queues_of(job: Job) -> set[str]:
    """A workflow's jobs may be in several, and a role in it takes a role in each."""
    return {job.queue, *(job.progress.queues if job.progress else ())}
