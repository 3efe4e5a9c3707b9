import io
import os
import subprocess
import tarfile

import pytest

from muster.client import snapshot
from muster.model.errors import InvalidInput


def make(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def shipped(directory):
    with tarfile.open(fileobj=io.BytesIO(snapshot.pack(directory))) as tar:
        return sorted(entry.name for entry in tar if not entry.isdir())


@pytest.mark.parametrize("start", [".", "app"])
def test_it_ships_what_git_would_not_ignore(tmp_path, start):
    rules = {
        ".gitignore": "*.log\n/top\nbuild/\ndata/*\n!data/keep\n",
        "app/.gitignore": "!a.log\nx\n",
    }
    names = "top a.log data/keep data/drop build/o app/top app/a.log app/b.log app/x app/build/o"
    make(tmp_path, rules | dict.fromkeys([*names.split(), "app/private", "app/main.py"], ""))
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    make(tmp_path, {".git/info/exclude": "private\n"})

    listing = ["git", "ls-files", "--others", "--exclude-standard"]
    by_git = subprocess.check_output(listing, cwd=tmp_path / start, text=True).split()

    assert shipped(tmp_path / start) == sorted(by_git)


def test_musterignore_takes_precedence_and_virtual_environments_are_left_out(tmp_path):
    rules = {".gitignore": "*.bin\n", ".musterignore": "!weights.bin\ndocs/\n"}
    make(tmp_path, rules | dict.fromkeys(("weights.bin", "x.bin", "docs/a", "env/pyvenv.cfg"), ""))
    os.mkfifo(tmp_path / "pipe")

    assert shipped(tmp_path) == [".gitignore", ".musterignore", "weights.bin"]


def test_the_same_files_give_the_same_bytes(tmp_path):
    make(tmp_path, {"train.py": "print(1)"})
    before = snapshot.pack(tmp_path)
    os.utime(tmp_path / "train.py", (0, 0))

    assert snapshot.pack(tmp_path) == before


def test_too_large_a_directory_is_refused_with_what_is_large(tmp_path):
    make(tmp_path, {"data/big": "", "a.py": ""})
    os.truncate(tmp_path / "data/big", 2**30)

    with pytest.raises(InvalidInput, match=r"100Mi .* in data \(1Gi\).*\.musterignore"):
        snapshot.pack(tmp_path)


def test_a_home_directory_is_never_shipped(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    with pytest.raises(InvalidInput, match="--no-code"):
        snapshot.pack(tmp_path)
