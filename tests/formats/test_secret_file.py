"""`muster secrets set --from-file`, with files as editors and shells save them."""


def test_a_secret_is_utf_8_text_without_its_byte_order_mark(muster):
    def set_secret(content, code):
        (muster.directory / "token").write_bytes(content)
        return muster.run("secrets", "set", "WORD", "--from-file", "token", code=code).stderr

    set_secret("grüß\r\n".encode("utf-8-sig"), 0)
    assert "token: is not UTF-8 text; save it as UTF-8" in set_secret("a".encode("utf-16"), 2)
    set_secret("abc".encode("utf-16-le"), 2)
    set_secret(b"", 2)
    assert muster.finish('[ "$WORD" = grüß ]', secrets=["WORD"]).state == "succeeded"
