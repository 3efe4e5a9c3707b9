"""Who may give a job another priority or queue."""

import pytest

from muster.model.errors import Forbidden, Refused
from tests.support.waiting import until

QUEUES = [
    {
        "name": "lab",
        "max_priority": 3,
        "access": {"submitters": {"users": "ann"}, "admins": {"users": "lead"}},
    },
    {"name": "spare", "access": {"submitters": {"users": ["ann", "lead"]}}},
    {"name": "hidden", "access": {"submitters": {"users": "eli"}}},
]


def test_a_change_takes_the_rights_that_a_submission_would(simulated_server):
    server = simulated_server
    server.set_queues({"queues": QUEUES})
    ann, lead = server.as_user("ann"), server.as_user("lead")
    ann.suspend(job := ann.submit(command="true", queue="lab"))
    until(lambda: ann.status(job).state == "suspended")

    with pytest.raises(Refused, match="no queue 'hidden' that you may use"):
        ann.update_job(job, queue="hidden")
    with pytest.raises(Forbidden, match="only an admin of spare"):
        lead.update_job(job, queue="spare")
    with pytest.raises(Refused, match="at most 3"):
        ann.update_job(job, priority=4)
    assert lead.update_job(job, priority=3, timeout="2h").priority == 3
    with pytest.raises(Refused, match="priority"):  # it was granted only in `lab`
        ann.update_job(job, queue="spare")

    assert ann.update_job(job, queue="spare", priority=0).queue == "spare"
    assert [each.id for each in ann.jobs(queue="spare")] == [job.id]
    assert [*ann.jobs(queue="lab")] == []
