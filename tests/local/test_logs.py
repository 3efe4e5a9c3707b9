import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from muster import log_files


@given(st.lists(st.binary(max_size=100), max_size=20), st.integers(8, 400), st.integers(1, 50))
def test_a_log_keeps_its_ends_and_every_byte_keeps_its_offset(writes, limit, step):
    written = b"".join(writes)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        writer = log_files.LogWriter(directory, limit)
        for data in writes:
            writer.write(data)
        writer.close()

        kept, wanted = 0, 0
        while (chunk := log_files.read(directory, wanted, step))[1]:
            offset, data = chunk
            assert offset == wanted or wanted > 0
            assert data == written[offset : offset + len(data)]
            kept, wanted = kept + len(data), offset + len(data)
        assert wanted == log_files.size(directory) == len(written)
        assert min(len(written), limit // 2) <= kept <= limit
        assert log_files.tail(directory, limit // 2) == written[-(limit // 2) :]


def test_a_log_within_its_limit_stays_whole_however_often_it_is_reopened(tmp_path):
    for line in range(50):
        writer = log_files.LogWriter(tmp_path, 800)
        writer.write(b"%09d\n" % line)
        writer.close()
    assert log_files.tail(tmp_path, 800) == b"".join(b"%09d\n" % line for line in range(50))
