"""Logs from Slurm and YARN, as leaders copy them."""

import pytest

from muster import log_files
from muster.backends.placing.runs import LogCopy

OUTPUT = b"one\nkey hunter22\nthree\nfour\n"


@pytest.mark.parametrize("secrets", [[], ["hunter22"]])
def test_a_deposed_leader_that_wakes_up_repeats_no_output(tmp_path, secrets):
    def copy_up_to(copy, end):
        copy.take(OUTPUT[copy.offset : end])

    old = LogCopy(tmp_path, 1 << 20, secrets)
    copy_up_to(old, 2)
    new = LogCopy(tmp_path, 1 << 20, secrets)
    copy_up_to(new, 12)
    copy_up_to(old, 20)
    copy_up_to(new, None)
    copy_up_to(old, 25)
    new.finish()

    expected = OUTPUT.replace(b"hunter22", b"***") if secrets else OUTPUT
    assert log_files.tail(tmp_path, 100) == expected
