"""Two servers listen to one bell while the lead changes hands."""

from contextlib import closing

from muster.backends.local.messages import ring
from muster.wakeup_pipe import WakeupPipe


def test_a_listener_that_misses_a_ring_can_still_be_woken(tmp_path):
    path = tmp_path / "bell"
    with closing(WakeupPipe(path)) as old, closing(WakeupPipe(path)) as new:
        ring(str(path), "news")
        new.wake()

        assert [old.wait(None), old.wait(0), new.wait(None)] == [b"news\n", b"", b""]
