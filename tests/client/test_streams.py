"""When a stream that keeps breaking is given up."""

from types import SimpleNamespace

import msgspec
import pytest

from muster.client import streams
from muster.model.errors import Unavailable
from muster.model.views.stream import Waiting

BREAKS = 50


class Breaking:
    """Each of its streams says the same, lasts `lasts` seconds on the test's clock, and breaks."""

    retry_timeout = 60

    def __init__(self, lasts, monkeypatch):
        self.lasts, self.now, self.streams = lasts, 1.0, 0
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=self.sleep)
        monkeypatch.setattr("muster.client.streams.time", clock)
        monkeypatch.setattr("muster.client.connection.time", clock)

    def sleep(self, seconds):
        self.now += seconds

    def lines(self, path, body):
        self.streams += 1
        yield msgspec.json.encode(Waiting("for capacity" if self.streams < BREAKS else "at last"))
        self.sleep(self.lasts)


def test_a_quiet_jobs_stream_outlasts_any_number_of_breaks(monkeypatch):
    records = streams.records(Breaking(5, monkeypatch), "/", {})
    assert [next(records), next(records)] == [Waiting("for capacity"), Waiting("at last")]


def test_a_stream_that_breaks_at_once_each_time_is_given_up(monkeypatch):
    with pytest.raises(Unavailable, match="keeps cutting"):
        list(streams.records(Breaking(0.9, monkeypatch), "/", {}))
