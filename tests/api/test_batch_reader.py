"""A job in a batch is read exactly as it would be alone."""

import random

from muster import InvalidInput, JobSpec
from muster.api.jobs.batch_reader import BatchReader
from muster.frameworks import resolve_job

CHOICES = {
    "name": ["a", "b", "no good", 7, None],
    "queue": ["q", "q.r", ".", None],
    "command": ["ls", ["ls", 1], ["<entrypoint>"], "", [], None],
    "env": [{"A": 1}, {"B": None}, {"MUSTER_JOB": "x"}, {}, "x"],
    "image": ["i"],
    "pip": ["x"],
    "secrets": ["A"],
    "replicas": [1, True, 2],
    "framework": ["ray"],
    "array": [{"grid": {"A": [1]}}],
}


def outcome(read, data):
    try:
        return read(data)
    except InvalidInput as error:
        return str(error)


def test_each_job_or_refusal_equals_that_of_a_whole_validation():
    chance, reader, accepted = random.Random(0), BatchReader(), 0
    for _ in range(5000):
        fields = [name for at, name in enumerate(CHOICES) if chance.random() < (0.2, 0.8)[at < 4]]
        data = {name: chance.choice(CHOICES[name]) for name in fields}
        alone = outcome(lambda data: resolve_job(JobSpec.parse(data)), data)
        assert outcome(reader.read, data) == alone, data
        accepted += not isinstance(alone, str)
    assert accepted > 400
