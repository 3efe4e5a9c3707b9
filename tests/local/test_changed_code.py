"""Commands run over an overlay, judged by what the same commands did before the code changed."""

import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest

from muster.local_code import archive, search
from muster.local_code.overlay import Overlay, changed_files, unsettled_files

PROJECT = {
    "main.py": """
        #!/usr/bin/env python3
        import inspect, os, sys
        from pathlib import Path
        import helper
        from pkg import sub
        print("main OLD", helper.V, sub.V, sys.argv, __name__, __spec__, sys.path[0], os.getcwd())
        print(__file__, inspect.getsource(helper), Path(__file__).with_name("data.txt").read_text())
        Path("made/deep").mkdir(parents=True)
        Path("made/deep/result").write_text(helper.V)
        """,
    "helper.py": "V = 'OLD'",
    "plain.py": "import sys; print('OLD', sys.argv, __name__)",
    "pkg/__init__.py": "",
    "pkg/sub.py": "V = 'OLD'",
    "pkg/__main__.py": "from . import sub; print('OLD', sub.V, __spec__.name)",
    "src/space/inner.py": "print('OLD')",
    "settings.py": "rate = 'OLD'",
    "spawns.py": """
        import multiprocessing, helper
        def work(): print("OLD", helper.V)
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=work)
            child.start(); child.join()
        """,
    "calls.py": """
        import os, subprocess, sys
        subprocess.run([sys.executable, "plain.py"], check=True)
        subprocess.run(["bash", "scripts/inner.sh", "a b"], check=True)
        subprocess.run("./inner.sh", cwd="scripts", check=True)
        subprocess.run("sh scripts/inner.sh | cat", shell=True, check=True)
        os.system("scripts/inner.sh")
        """,
    "scripts/inner.sh": '#!/bin/sh\necho "inner OLD" "$0" "$@"',
    "scripts/lib.sh": 'greet() { echo "lib OLD"; }',
    "scripts/where.sh": 'echo OLD; (cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)',
    "scripts/outer.sh": """
        #!/usr/bin/env bash
        set -euo pipefail
        here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)  # don't start ./inner.sh yet
        source "$here/lib.sh"; greet
        . scripts/where.sh
        [[ "${BASH_SOURCE[0]}" == "$0" ]] && echo "is the main script OLD"
        cd "$(dirname "$0")"
        if X=1 ./inner.sh 1 >log; then cat log; fi
        echo "got $(bash -eu inner.sh 2)" '$(bash inner.sh)' "; ./inner.sh"
        timeout 60 "$here"/inner.sh 3 | cat
        for step in inn*.sh; do sh "$step" 4; done
        sh -c './inner.sh 5'
        steps=(./inner.sh ./lib.sh); echo "${steps[@]}" ${#steps[@]} $((1 << 2))
        case ./inner.sh in */inner.sh) echo matched ;; esac
        case ./inner.sh in ./other.sh | ./inner.sh) ./inner.sh 6 ;; esac
        cat <<EOF
        ./inner.sh isn't run
        EOF
        cd ..
        export PYTHONPATH=src
        python3 -m space.inner \\
          --flag
        exit 3
        """,
    "tool": '#!/bin/sh -e\necho OLD "$1"',
    "app/main.pl": """
        use FindBin; require "$FindBin::Bin/lib.pl";
        open(my $in, "<", "$FindBin::Bin/../data.txt") or die; print "OLD ", <$in>;
        open(my $out, ">", "$FindBin::Bin/out.txt") or die; print $out "OLD";
        """,
    "app/lib.pl": 'print "OLD\\n";',
}
COMMANDS = [
    ["python3", "main.py", "a b"],
    ["./main.py"],
    ["python3", "-m", "pkg"],
    ["python3", "-I", "plain.py", "x"],
    ["python3", "-E", "-m", "pkg"],
    ["python3", "spawns.py"],
    ["python3", "calls.py"],
    ["python3", "-c", "exec(open('settings.py').read()); print(rate)"],
    ["python3", "-c", "import runpy; runpy.run_path('plain.py')"],
    ["env", "PYTHONPATH=src", "python3", "-c", "import space.inner"],
    ["sh", "-c", "cd src && python3 -m space.inner && . ../scripts/lib.sh && greet"],
    ["bash", "scripts/outer.sh"],
    ["./scripts/outer.sh"],
    ["nice", "-n", "1", "./tool", "scripts/inner.sh"],
    ["perl", "app/main.pl"],
]


def make(project, files=PROJECT):
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(textwrap.dedent(text).lstrip("\n") + "\n")
        (project / name).chmod(0o755)


def run(argv, project, **variables):
    env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "PYTHONUNBUFFERED": "1"}
    done = subprocess.run(argv, cwd=project, env=env | variables, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def run_as_submitted(argv, code, place, **variables):
    overlay = Overlay(place, code, changed_files(code), "job")
    hook = os.pathsep.join([str(overlay.hook), *filter(None, [variables.pop("PYTHONPATH", "")])])
    result = run(overlay.command(argv), code.directory, PYTHONPATH=hook, **variables)
    assert not list(overlay.remove())
    assert not place.exists()
    return result


def written(project):
    files = (path for path in project.rglob("*") if path.is_file() and path.suffix != ".pyc")
    names = (str(path.relative_to(project)) for path in files)
    return {name: (project / name).read_text() for name in names if name not in PROJECT}


@pytest.mark.parametrize("change", ["edited", "deleted"])
@pytest.mark.parametrize("argv", COMMANDS, ids=" ".join)
def test_a_command_does_what_it_did_before_its_code_changed(tmp_path, argv, change):
    project = tmp_path / "my project"
    make(project, PROJECT | {"data.txt": "live"})
    expected, files = run(argv, project), written(project)
    assert "OLD" in expected[1]
    assert not expected[2]
    shutil.rmtree(project)
    make(project, PROJECT | {"data.txt": "stale"})
    code = search.find(str(project), [{"command": argv}], {})

    make(project, {name: text.replace("OLD", "NEW") for name, text in PROJECT.items()})
    make(project, {"data.txt": "live"})
    run([sys.executable, "-m", "compileall", "."], project) if "main.py" in argv else None
    if change == "deleted":
        for name in PROJECT.keys() - {"scripts/inner.sh"}:
            (project / name).unlink()
        shutil.rmtree(project / "pkg")
        shutil.rmtree(project / "src/space")

    assert run_as_submitted(argv, code, tmp_path / "the overlay") == expected
    assert written(project) == files


@pytest.mark.parametrize(
    ("argv", "script"),
    [
        (["python3", "main.py", "plain.py"], "main.py"),
        (["./main.py"], "main.py"),
        (["python3", "spawns.py"], "spawns.py"),
        (["sh", "-c", "python3 -I plain.py"], "plain.py"),
        (["sh", "-c", "sh scripts/inner.sh 1"], "scripts/inner.sh"),
        (["bash", "scripts/outer.sh"], "scripts/outer.sh"),
        (["nice", "./tool", "x"], "tool"),
    ],
    ids=str,
)
def test_an_old_script_may_be_edited_just_as_its_task_starts(tmp_path, monkeypatch, argv, script):
    monkeypatch.setattr("muster.local_code.overlay._SETTLED_AFTER", 0)
    make(project := tmp_path / "project", PROJECT | {"data.txt": ""})
    expected = run(argv, project)
    shutil.rmtree(project / "made", ignore_errors=True)
    code = search.find(str(project), [{"command": argv}], {})

    [kept] = unsettled_files(code, argv)
    overlay = Overlay(tmp_path / "o", replace(code, files={kept: code.files[kept]}), [kept], "job")
    make(project, {script: PROJECT[script].replace("OLD", "NEW")})

    assert run(overlay.command(argv), project, PYTHONPATH=str(overlay.hook)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "def f():\n    open('missing')\nf()",
        "def (",
        "import sys; sys.exit('no')",
        "import sys; sys.excepthook = lambda *a: print('hook', a[2].tb_lineno); 1 / 0",
    ],
)
def test_a_script_fails_as_it_would_without_muster(tmp_path, text):
    make(project := tmp_path / "project", {"fails.py": text})
    expected = run(argv := ["python3", "fails.py"], project)
    code = search.find(str(project), [], {})
    overlay = Overlay(tmp_path / "overlay", code, unsettled_files(code, argv), "job")

    assert run(overlay.command(argv), project, PYTHONPATH=str(overlay.hook)) == expected


def test_a_module_that_the_task_writes_is_the_one_that_its_children_import(tmp_path):
    driver = """
        import subprocess, sys
        for rate in 1, 22:
            open("config.py", "w").write(f"rate = {rate}")
            subprocess.run([sys.executable, "-c", "import config; print(config.rate)"])
        """
    make(project := tmp_path / "project", {"driver.py": driver, "config.py": "rate = 'OLD'"})
    code = search.find(str(project), [], {})
    make(project, {"config.py": "rate = 'of another job'"})

    assert run_as_submitted(["python3", "driver.py"], code, tmp_path / "o") == (0, "1\n22\n", "")


@pytest.mark.parametrize("cache", ["", "cache"])
def test_only_the_modules_that_changed_go_without_bytecode(tmp_path, cache):
    make(project := tmp_path / "project")
    code = search.find(str(project), [], {})
    make(project, {"helper.py": "V = 'NEW'"})
    show = ["python3", "-c", "import helper, settings; print(helper.V)"]
    prefix = {"PYTHONPYCACHEPREFIX": cache}

    assert run_as_submitted(show, code, tmp_path / "overlay", **prefix)[1] == "OLD\n"
    assert [len(list(project.rglob(f"{name}.*.pyc"))) for name in ("helper", "settings")] == [0, 1]
    assert run(show, project, **prefix)[1] == "NEW\n"
    assert run_as_submitted(show, code, tmp_path / "overlay", **prefix)[1] == "OLD\n"


def test_pytest_keeps_the_submitted_tests_and_the_new_apart(tmp_path):
    make(project := tmp_path / "project", {"test_it.py": "def test_it(): print('OLD')"})
    code = search.find(str(project), [], {})
    make(project, {"test_it.py": "def test_it(): print('NEW')"})
    argv, plain = ["python3", "-m", "pytest", "-sq"], {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    assert "OLD" in run_as_submitted(argv, code, tmp_path / "overlay", **plain)[1]
    assert "NEW" in run(argv, project, **plain)[1]


def test_the_submitted_code_leaves_no_bytecode_for_the_new(tmp_path):
    make(project := tmp_path / "project")
    code = search.find(str(project), [], {})
    make(project, {"helper.py": "V = 'NEW'"})
    show = ["python3", "-c", "import helper; print(helper.V)"]

    assert run_as_submitted(show, code, tmp_path / "overlay")[1] == "OLD\n"
    assert run(show, project)[1] == "NEW\n"
    assert run_as_submitted(show, code, tmp_path / "overlay")[1] == "OLD\n"
    assert run_as_submitted(show, code, tmp_path / "overlay", MUSTER_JOB="child")[1] == "NEW\n"


def test_a_traceback_shows_the_submitted_line_and_the_users_own_hook_still_runs(tmp_path):
    files = {"fails.py": "1 / 0  # OLD", "site/sitecustomize.py": "print('customized')"}
    make(project := tmp_path / "project", files)
    code = search.find(str(project), [], {})
    make(project, {"fails.py": "pass  # NEW"})

    argv = ["python3", "fails.py"]
    status, out, err = run_as_submitted(argv, code, tmp_path / "overlay", PYTHONPATH="site")

    assert (status, out) == (1, "customized\n")
    assert f'"{project}/fails.py", line 1, in <module>\n    1 / 0  # OLD' in err


def test_a_lone_script_that_starts_itself_is_the_submitted_one_both_times(tmp_path):
    script = 'echo OLD $1; [ -n "$1" ] || sh job.sh again'
    make(project := tmp_path / "project", {"job.sh": script})
    code = search.find(str(project), [], {})
    make(project, {"job.sh": script.replace("OLD", "NEW")})

    assert run_as_submitted(["sh", "job.sh"], code, tmp_path / "o") == (0, "OLD\nOLD again\n", "")


def test_a_program_that_was_built_again_runs_as_it_was(tmp_path):
    (project := tmp_path / "project").mkdir()
    shutil.copy("/bin/echo", project / "echo")
    code = search.find(str(project), [{"command": "./echo hi"}], {})
    shutil.copy("/bin/false", project / "echo")

    assert run_as_submitted(["sh", "-c", "./echo hi"], code, tmp_path / "o") == (0, "hi\n", "")


def found(directory, command="true", **env):
    code = search.find(str(directory), [{"roles": {"worker": {"command": command}}}], env)
    return {os.path.relpath(path, directory) for path in code.files}


def test_code_is_found_wherever_the_job_may_take_it_from(tmp_path):
    code = ["repo/runs/a.py", "repo/src/lib/b.py", "tools/c.py", "tools/d.py", "libs/e.py"]
    rest = [".git/hooks/x.sh", "env/pyvenv.cfg", "env/bin/x.py", "runs/out/x.py", "runs/x.csv"]
    make(tmp_path, dict.fromkeys(code + [f"repo/{name}" for name in rest], ""))
    make(tmp_path, {"repo/runs/.musterignore": "out/"})

    files = found(tmp_path / "repo/runs", "python ../../tools/c.py", PYTHONPATH=f"{tmp_path}/libs")

    assert files == {os.path.relpath(name, "repo/runs") for name in code}


def test_a_home_directory_gives_only_its_own_files_and_packages(tmp_path, monkeypatch):
    make(tmp_path, dict.fromkeys(["a.py", "pkg/__init__.py", "other/b.py"], ""))
    monkeypatch.setenv("HOME", str(tmp_path))

    assert found(tmp_path) == {"a.py", "pkg/__init__.py"}


def test_much_data_hides_no_code_and_is_not_walked(tmp_path, monkeypatch):
    make(tmp_path, {"train.py": "", "src/a/b/c/deep.py": ""})
    for number in range(2000):
        (tmp_path / f"data/{number}").mkdir(parents=True)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))

    assert found(tmp_path) == {"train.py", "src/a/b/c/deep.py"}
    assert len(listed) < 500


@pytest.mark.parametrize(
    "snapshot",
    [
        b"",
        b"[]\n",
        b"\x1f\x8bnot gzip",
        b'{"directory": "/", "partial": false, "files": {"/a.py": 5}}\nabc',
        b'{"directory": "/", "partial": false, "files": {"/../a.py": 0}}\n',
    ],
)
def test_a_damaged_snapshot_is_refused(tmp_path, snapshot):
    (tmp_path / "snapshot").write_bytes(snapshot)
    with (tmp_path / "snapshot").open("rb") as file, pytest.raises(ValueError, match="damaged"):
        archive.unpack(file, "/")


def test_the_snapshot_for_pods_serves_a_workflows_local_jobs_too(tmp_path):
    from muster.client import snapshot

    make(project := tmp_path / "project", PROJECT | {"data.txt": ""})
    (tmp_path / "snapshot").write_bytes(snapshot.pack(project))

    with (tmp_path / "snapshot").open("rb") as file:
        assert archive.unpack(file, str(project)) == search.find(str(project), [], {})
