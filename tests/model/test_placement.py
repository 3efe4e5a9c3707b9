import pytest

from muster.model.errors import InvalidInput
from muster.model.job.spec import JobSpec


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"together": ["ps", "workr"]}, r"together\[1\]: .*did you mean 'worker'"),
        ({"affinity": {"role": "sp"}}, r"affinity\[0\]\.role: the job has no role 'sp'"),
        ({"anti_affinity": {"per": "rack"}}, "name the other tasks with `role`, `job` or both"),
        ({"select": {"disk": []}}, r"select\.disk: the list is empty"),
        ({"best_effort": True, "preemptible": False}, "best_effort: needs a preemptible job"),
    ],
)
def test_a_rule_that_cannot_be_meant_is_refused(fields, message):
    with pytest.raises(InvalidInput, match=message):
        JobSpec.parse({"roles": {"ps": {}, "worker": {}}, **fields}, commands_optional=True)
