"""Jobs as the server has them, for tests below the API."""

from muster import JobSpec
from muster.model.job.resolve import resolve


def resolved(fields, **context):
    return resolve(JobSpec.parse(fields, **context))
