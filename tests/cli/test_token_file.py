"""The operator's token file, as editors and shells save it."""

import pytest

from muster import InvalidInput
from muster.cli.admin.server import _read_tokens

TOKEN, FORMER = "0123456789abcdef", "fedcba9876543210"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_encoding_and_stray_spaces_are_no_part_of_a_token(tmp_path, encoding):
    (file := tmp_path / "token").write_bytes(f"{TOKEN} \r\n\r\n{FORMER}\r\n".encode(encoding))

    assert _read_tokens(str(file)) == [TOKEN, FORMER]


def test_a_file_in_utf_16_is_refused_with_the_fix(tmp_path):
    (file := tmp_path / "token").write_bytes(TOKEN.encode("utf-16"))

    with pytest.raises(InvalidInput, match="token:1: is not UTF-8 text; save it as UTF-8"):
        _read_tokens(str(file))


def test_a_comment_is_not_taken_for_the_token(tmp_path):
    (file := tmp_path / "token").write_text(f"# the operator's token\n{TOKEN}\n")

    with pytest.raises(InvalidInput, match="a comment on the first line"):
        _read_tokens(str(file))
