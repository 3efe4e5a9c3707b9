"""The scripts by which runs are submitted, looked at, stopped and removed. Each may be repeated.

runs/RUN        a run's settings and scripts, and all that its tasks leave
batches/NAME    one submission, which is an array if it has several runs
code/JOB, checkpoints/JOB, pip
"""

from __future__ import annotations

import base64
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from muster.backends.slurm.shell import Shell
from muster.backends.slurm.site import Site

if TYPE_CHECKING:
    from muster.backends.slurm.batch import Request

_MAX_READ = 1 << 22
_RECORD = re.compile(
    r"\d+\.start \d+\.\d+ \S+ \d+|\d+\.exit \d+\.\d+ \d+ [01]( \d+)?|warned \S+", re.ASCII
)

# A batch whose reply was lost is looked for by its script's path before it is sent again. The lock
# keeps out an earlier try that is still under way.
_SUBMIT = r"""
cd "batches/$name" || exit
find lock -maxdepth 0 -mmin +5 -exec rmdir {} \; 2>/dev/null
mkdir lock 2>/dev/null || { echo 'later an earlier try to submit it is under way'; exit; }
trap 'rmdir lock' EXIT
trap '' HUP PIPE
[ ! -e sent ] || { echo sent; exit; }
known=$(squeue --noheader --states=all --user="$(id -u)" --format=%o) ||
  { echo 'later Slurm does not answer'; exit; }
[[ $known = */batches/$name/* ]] || known=
while read -r run; do [ ! -e "$root/runs/$run/began" ] || known=1; done <runs
mapfile -t options <options
umask "$usual"
if [ "$known" ] || said=$(read -r from <directory; cd "${from:-$HOME}" &&
  sbatch "${options[@]}" "$root/batches/$name/run.sh" "$root" "$name" 2>&1); then
  : >sent; echo sent
elif [[ $said =~ timed\ out|contact\ slurm|Zero\ Bytes|Connection ]]; then
  echo later $said
else
  while read -r run; do rm -f "$root/runs/$run/batch"; done <runs
  trap - EXIT; cd "$root"; rm -rf "batches/$name"
  echo refused $said
fi"""
_LOOK = r"""
for run in "${runs[@]}"; do
  name=; read -r name index 2>/dev/null <"runs/$run/batch"
  if [ "$name" ]; then
    [ -e "batches/$name/sent" ] && sent=1 || sent=0
    echo "batch $run $name $index $sent"
  fi
  [ -e "runs/$run/began" ] || continue
  echo "began $run"
  for file in "runs/$run"/*.start "runs/$run"/*.exit "runs/$run/warned"; do
    read -r line 2>/dev/null <"$file" && echo "file $run ${file##*/} $line"
  done
  logs+=("runs/$run"/*.log)
done
printf '%s\0' "${logs[@]}" | xargs -0 stat -L --format='size %s %n' 2>/dev/null
true"""
_QUEUE = """
if queue=$(SLURM_TIME_FORMAT=%s squeue --noheader --states=all --array --user="$(id -u)" \\
  --format='job %o|%K|%i|%T|%S|%r' 2>&1); then echo "$queue"; echo answered
else echo silent $queue; fi"""


@dataclass(frozen=True, slots=True)
class Queued:
    id: str
    state: str
    start: float | None  # expected or real
    reason: str


@dataclass(slots=True)
class Seen:
    """What one run's directory holds."""

    batch: tuple[str, int] | None = None  # with the run's index in it
    is_sent: bool = False
    has_begun: bool = False
    files: dict[str, list[str]] = field(default_factory=dict)  # their words, by name
    sizes: dict[str, int] = field(default_factory=dict)  # of its logs, by name


@dataclass(slots=True)
class Sight:
    runs: dict[str, Seen]
    queue: dict[tuple[str, int], Queued] | None = None  # if Slurm was asked, and answered
    problem: str | None = None


class Remote:
    def __init__(self, shell: Shell, site: Site, installation: str) -> None:
        self.shell, self.site = shell, site
        self.root = f"{site.directory}/{installation}"

    async def look(self, runs: Sequence[str], *, ask_slurm: bool) -> Sight:
        """Slurm comes first, so that the files of a job that it calls over are final."""
        printed = await self._run(_QUEUE * ask_slurm + f"\nruns=({shlex.join(runs)})" + _LOOK)
        sight, queue = Sight({run: Seen() for run in runs}), {}
        for line in printed.decode(errors="replace").splitlines():
            match line.split():
                case ["job", *_] if line.count("|") >= 5:
                    command, index, number, state, start, reason = line.rsplit("|", 5)
                    name = command.partition(f"{self.root}/batches/")[2].partition("/")[0]
                    at = float(start) if start.isdecimal() else None
                    key = name, int(index) if index.isdecimal() else 0
                    queue[key] = Queued(number, state, at, reason)
                case ["answered"]:
                    sight.queue = queue
                case ["silent", *words]:
                    sight.problem = " ".join(words)
                case ["batch", run, name, index, sent]:
                    sight.runs[run].batch, sight.runs[run].is_sent = (name, int(index)), sent == "1"
                case ["began", run]:
                    sight.runs[run].has_begun = True
                case ["file", run, name, *words] if _RECORD.fullmatch(" ".join((name, *words))):
                    sight.runs[run].files[name] = words
                case ["size", size, path]:
                    _, run, name = path.split("/")
                    sight.runs[run].sizes[name] = int(size)
        return sight

    async def read(self, places: Sequence[tuple[str, str, int]]) -> list[bytes]:
        """Some of each run's file, from an offset on."""
        limit = max(_MAX_READ // len(places), 1 << 16)
        lines = (
            f"tail -c +{offset + 1} runs/{run}/{name} | head -c {limit} | base64 -w0; echo"
            for run, name, offset in places
        )
        return [*map(base64.b64decode, (await self._run("\n".join(lines))).splitlines())]

    async def submit(self, name: str, runs: Mapping[str, Request]) -> tuple[str, str]:
        """Says `sent`, `later` or `refused`, and why. With no runs, that batch is sent again."""
        lines = []
        if runs:
            first, (shebang, _, body) = next(iter(runs.values())), _script().partition("\n")
            array = [f"--array=0-{len(runs) - 1}"] * (len(runs) > 1)
            own = {
                "runs": runs,
                "options": (*first.options, *array),
                "directory": [first.directory],
                "run.sh": (shebang, first.directives or "", body),
            }
            texts = {file: "".join(f"{line}\n" for line in some) for file, some in own.items()}
            lines += _write(f"batches/{name}", texts)
        for index, (run, request) in enumerate(runs.items()):
            place = f"{name} {request.index + index}\n"
            lines += _write(f"runs/{run}", {**request.files, "batch": place})
        script = "set -e\n{}\nset +e\nname={}{}".format("\n".join(lines), name, _SUBMIT)
        verdict, _, why = (await self._run(script)).decode(errors="replace").strip().partition(" ")
        return verdict, why

    async def ship(self, job: str, snapshot: Path) -> None:
        """Once for a job and its members, whose tasks then all work in that directory."""
        if not await self._run(f"[ ! -d code/{job} ] || echo there"):
            unpack = (
                'mkdir -p "$1" && cd "$1" && draft=$(mktemp -d .draft-XXXXXX) '
                '&& tar -xzof - -C "$draft" && { mv -T "$draft" "$2" || rm -r "$draft"; }'
            )
            argv = "sh", "-c", unpack, "sh", f"{self.root}/code", job
            await self.shell.pipe(argv, snapshot.read_bytes())

    async def bar(self, runs: Iterable[str]) -> set[str]:
        """Keep these from ever beginning. Returns those for which that was in time."""
        script = f"""for run in {shlex.join(runs)}; do
          mkdir -p "runs/$run"; mkdir "runs/$run/began" 2>/dev/null && : >"runs/$run/barred"
          [ ! -e "runs/$run/barred" ] || echo "$run"
        done"""
        return set((await self._run(script)).decode().split())

    async def cancel(self, jobs: Sequence[str], signal: str | None = None) -> None:
        """For TERM, the batch script is asked to tell its tasks."""
        how = {"TERM": "--batch --signal=USR2", "KILL": "--full --signal=KILL"}.get(
            signal or "", ""
        )
        await self._run(f"scancel --quiet {how} {shlex.join(jobs)} || true")

    async def list_runs(self) -> list[str]:
        return (await self._run("ls runs")).decode().splitlines()

    async def remove(self, runs: Iterable[str]) -> None:
        """These runs, and the batches that no run is left of."""
        await self._run(f"""for run in {shlex.join(runs)}; do rm -rf "runs/$run"; done
          for batch in batches/*/runs; do
            [ -e "$batch" ] || continue
            while read -r run; do [ ! -e "runs/$run/batch" ] || continue 2; done <"$batch"
            rm -rf "${{batch%/runs}}"
          done""")

    async def _run(self, script: str) -> bytes:
        return await self.shell.run(f"""{self.site.exports}
root={shlex.quote(self.root)} usual=$(umask); umask 077
mkdir -p "$root/runs" && cd "$root" || exit
{script}""")


def _write(directory: str, contents: Mapping[str, str]) -> list[str]:
    writes = (
        f"printf %s {shlex.quote(text)} >{directory}/{name}" for name, text in contents.items()
    )
    return [f"mkdir -p {directory}", *writes]


@cache
def _script() -> str:
    return (files(__package__) / "run.sh").read_text()
