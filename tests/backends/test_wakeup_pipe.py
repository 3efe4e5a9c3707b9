"""Two servers read one wake-up pipe during a change of leader."""

from contextlib import closing

from muster.backends.local.messages import wake_server
from muster.wakeup_pipe import WakeupPipe


def test_a_listener_that_misses_a_ring_can_still_be_woken(tmp_path):
    path = tmp_path / "pipe"
    with closing(WakeupPipe(path)) as old, closing(WakeupPipe(path)) as new:
        wake_server(str(path), "attempt")
        new.wake()

        assert [old.wait(None), old.wait(0), new.wait(None)] == [b"attempt\n", b"", b""]
