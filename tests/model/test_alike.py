import pickle

from hypothesis import given, settings
from hypothesis import strategies as st

from muster import InvalidInput, JobSpec
from muster.model.job import alike

ENV = st.sampled_from([{}, {"A": "1"}, {"A": 1}, {"A": True}, {"B": None}, {"MUSTER_JOB": "x"}, []])
COMMAND = st.sampled_from(["ls", "pwd", ["ls", 1], ["ls"], "", [], 5, None, "a\0"])
ROLE = st.fixed_dictionaries({"command": COMMAND}, optional={"env": ENV})
SHARED = {
    "name": st.sampled_from(["a", "b", 7, "no good", None]),
    "queue": st.sampled_from(["a", "a.b", 7, "no good", None]),
    "env": ENV,
    "retries": st.sampled_from([1, True]),
    "secrets": st.just({"A": "token"}),
}
JOBS = st.fixed_dictionaries({"command": COMMAND}, optional=SHARED) | st.fixed_dictionaries(
    {"roles": st.dictionaries(st.sampled_from("za"), ROLE)}, optional=SHARED
)


def outcome(parse, data):
    try:
        spec = parse(data)
    except InvalidInput as error:
        return str(error)
    return spec, list(spec.roles), spec.dump(), spec.model_dump_json(), spec.model_fields_set


@settings(max_examples=150)
@given(st.lists(JOBS, min_size=5, max_size=10))
def test_a_job_reads_the_same_whatever_was_read_before(jobs):
    for data in jobs:
        assert outcome(alike.parse, data) == outcome(JobSpec.parse, data)


def test_a_job_that_holds_no_defaults_acts_as_one_that_does():
    data = {"command": "x", "retries": 2, "resources": {"gpu": 1}, "exit_codes": {"transient": [1]}}
    slim, whole = alike.parse(data), JobSpec.parse(data)
    assert vars(slim).keys() == {"retries", "exit_codes", "roles"}
    for update in ({}, {"retries": 0}, {"priority": 3}):
        copies = [each.model_copy(update=update) for each in (slim, whole)]
        assert copies[0] == copies[1] == pickle.loads(pickle.dumps(copies[0]))
        assert copies[0].dump() == copies[1].dump()
        assert (copies[0] == whole) is (whole == copies[0]) is (not update)
    assert slim.model_fields_set == whole.model_fields_set
    assert JobSpec.parse({"roles": slim.roles, "retries": 1}).roles == whole.roles
