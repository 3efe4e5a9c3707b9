"""Stands in for Docker, with bubblewrap: real namespaces and mounts, and this machine's /usr.

As with Docker, a container is no child of the client and outlives it. Its state is in the directory
ENGINE_STATE. The only image is `known`, and there are no cgroups and no GPUs.
"""

import argparse
import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

STATE = Path(os.environ["ENGINE_STATE"])
SYSTEM = [
    word for top in ("/usr", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", top, top)
]


def parse(words):
    parser = argparse.ArgumentParser()
    for flag in ("name", "workdir", "entrypoint", "network", "ipc", "security-opt", "log-driver"):
        parser.add_argument(f"--{flag}")
    for flag in ("user", "memory", "memory-swap", "gpus"):
        parser.add_argument(f"--{flag}")
    for flag in ("mount", "env"):
        parser.add_argument(f"--{flag}", action="append", default=[])
    end = words.index("--")
    return parser.parse_args(words[:end]), words[end + 1], words[end + 2 :]


def run(*words):
    options, image, command = parse(words)
    if image != "known":
        print(f"docker: pull access denied for {image}\n\nRun 'docker run --help' for more")
        sys.exit(125)
    directory = STATE / options.name
    directory.mkdir()
    (directory / "options").write_text(json.dumps(vars(options)))
    env = {"PATH": "/usr/bin:/bin"}
    for name, equals, value in (each.partition("=") for each in options.env):
        env[name] = value if equals else os.environ[name]
    sandbox = [*SYSTEM, "--proc", "/proc", "--dev", "/dev", "--chdir", options.workdir]
    for fields in csv.reader(options.mount):
        mount = dict(field.partition("=")[::2] for field in fields)
        kind = "--ro-bind" if "readonly" in mount else "--bind"
        sandbox += [kind, mount["source"], mount["target"]]
    sandbox += ["--unshare-pid", "--as-pid-1"]
    sandbox += [] if options.network == "host" else ["--unshare-net"]
    statuses, tell = os.pipe()
    subprocess.run(
        [
            *("setsid", "--fork", "bwrap", *sandbox, "--json-status-fd", str(tell)),
            *(options.entrypoint, *command),
        ],
        env=env,
        pass_fds=[tell],
    )
    os.close(tell)
    for status in map(json.loads, os.fdopen(statuses)):
        if pid := status.get("child-pid"):
            (directory / "pid").write_text(str(pid))
            signal.signal(signal.SIGTERM, lambda number, _, pid=pid: os.kill(pid, number))
        elif "exit-code" in status:
            (directory / "pid").unlink(missing_ok=True)
            sys.exit(status["exit-code"])
    sys.exit(125)


def kill(name):
    with suppress(FileNotFoundError, ProcessLookupError):
        os.kill(int((STATE / name / "pid").read_text()), signal.SIGKILL)
        (STATE / name / "pid").unlink()


def main(verb, *words):
    if verb == "run":
        run(*words)
    elif verb == "exec":
        pid = (STATE / words[1] / "pid").read_text()
        os.execvp("nsenter", ["nsenter", "-t", pid, "--mount", "--pid", "-r", "-w", *words[2:]])
    elif verb == "kill":
        kill(words[-1])
    elif verb == "rm":
        shutil.rmtree(STATE / words[-1])
    elif verb == "inspect":
        print(json.dumps((STATE / words[-1] / "out-of-memory").exists()))


main(*sys.argv[1:])
