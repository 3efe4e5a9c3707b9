import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from muster import log_files
from muster.backends.kubernetes.logs.log_cursor import LogCursor

LINES = st.lists(
    st.tuples(
        st.integers(0, 1), st.sampled_from([b"", b"same", b"2030-01-01T00:00:09Z x", b"\xff" * 50])
    ),
    max_size=12,
)


def reply(lines, since):
    """What the API server sends: every line from a whole second on."""
    return b"".join(
        b"%s.%09dZ %s\n" % (second[:-1], n, text)
        for n, (second, text) in enumerate(lines)
        if second.decode() >= (since or "")
    )


@given(LINES, st.lists(st.integers(0, 600), max_size=5), st.integers(1, 80))
def test_however_often_the_stream_is_cut_each_byte_is_kept_once(steps, cuts, chunk):
    lines, second = [], 0
    for step, text in steps:
        second += step
        lines.append((b"2030-01-01T00:00:%02dZ" % second, text))

    with tempfile.TemporaryDirectory() as folder:
        for cut in (*cuts, None):
            with closing(LogCursor(Path(folder), 1 << 20)) as cursor:
                data = reply(lines, cursor.since)[:cut]
                for start in range(0, len(data), chunk):
                    cursor.take(data[start : start + chunk])

        assert log_files.tail(Path(folder), 1 << 20) == b"".join(text + b"\n" for _, text in lines)


def test_the_kubelets_own_remarks_are_not_the_tasks_output(tmp_path):
    with closing(LogCursor(tmp_path, 1 << 20)) as cursor:
        cursor.take(b"2030-01-01T00:00:00Z real\nunable to retrieve container logs for c://0123")

    assert log_files.tail(tmp_path, 100) == b"real\n"


def test_output_that_the_node_rotated_away_leaves_a_mark(tmp_path):
    for line in (b"2030-01-01T00:00:00Z early\n", b"2030-01-01T00:09:00Z late\n"):
        with closing(LogCursor(tmp_path, 1 << 20)) as cursor:
            cursor.take(line)

    early, _, mark, late = log_files.tail(tmp_path, 1000).decode().splitlines()
    assert (early, late, "may be missing here" in mark) == ("early", "late", True)


def test_a_gap_that_each_new_leader_finds_is_marked_once(tmp_path):
    for _ in range(3):
        with closing(LogCursor(tmp_path, 1 << 20)) as cursor:
            cursor.mark_gap("its pod was deleted")

    assert log_files.tail(tmp_path, 1000).count(b"may be missing") == 1


def test_two_leaders_that_copy_one_log_keep_each_byte_once(tmp_path):
    lines = [(b"2030-01-01T00:00:%02dZ" % second, b"%d" % second) for second in range(4)]
    with closing(LogCursor(tmp_path, 1 << 20)) as old:
        with closing(LogCursor(tmp_path, 1 << 20)) as new:
            new.take(reply(lines[:3], None))
        old.take(reply(lines[:2], None))
    with closing(LogCursor(tmp_path, 1 << 20)) as again:
        again.take(reply(lines, again.since))

    assert log_files.tail(tmp_path, 1 << 20) == b"0\n1\n2\n3\n"
