"""Reads a command for the launchers that start a process for each GPU."""

from __future__ import annotations

import re
from dataclasses import dataclass

from muster.frameworks.base import as_shell_text

_PYTHON = re.compile(r"\s*(([^\s=]*/)?python[\d.]*)\s")
# `deepspeed` is also a common argument, so it counts only where a command begins.
_LAUNCHER = re.compile(
    r"(?P<torchrun>torch\.distributed\.(run|launch)|\btorchrun(?=\s))"
    r"|(?P<accelerate>\baccelerate[ -]launch|accelerate\.commands\.launch)"
    r"|(^|[;&|(\n]|-c ')\s*(\w+=\S*\s+|env\s+|exec\s+)*(?P<deepspeed>deepspeed)(?=\s)"
)
_SCRIPT = re.compile(r"\s(?=(-m\s|[^\s-]\S*\.(py|sh)\b))")
_FLAG = re.compile(r"--([\w-]+)(?:[= ](?!-)(\S+))?")


@dataclass(frozen=True, slots=True)
class Launcher:
    name: str
    flags: dict[str, str]  # its own, spelt with underscores
    program: str  # the script and its arguments

    def number(self, *flags: str) -> int | None:
        values = (self.flags.get(flag, "") for flag in flags)
        return next((int(v) for v in values if re.fullmatch("[0-9]{1,6}", v)), None)

    @property
    def plans_its_world(self) -> bool:
        """Whether its flags say where the other tasks are, or that there are none."""
        named = "standalone", "nnodes", "node_rank", "machine_rank", "master_addr", "rdzv_endpoint"
        return not self.flags.keys().isdisjoint(named)


def launcher_in(command: str | tuple[str, ...] | None) -> Launcher | None:
    text = as_shell_text(command or "")
    if not (found := _LAUNCHER.search(text)):
        return None
    name = next(name for name, word in found.groupdict().items() if word)
    rest = text[found.end() :]
    own = script.start() if (script := _SCRIPT.search(rest)) else len(rest)
    flags = {flag.replace("-", "_"): value for flag, value in _FLAG.findall(rest[:own])}
    return Launcher(name, flags, rest[own:].strip() or "train.py")


def python_of(command: str | tuple[str, ...] | None) -> str | None:
    """The interpreter, if the command is a plain script, and so one rank."""
    found = _PYTHON.match(as_shell_text(command or ""))
    return found[1] if found and not launcher_in(command) else None


# DeepSpeed's own launcher numbers the machine's GPUs anew, and so would take other jobs'.
# Its ranks need only the variables of `torchrun`, and `--local_rank`.
DEEPSPEED = """\
#!/bin/sh
python=${MUSTER_DEEPSPEED%/*}/python3 module= rank='--local_rank=$LOCAL_RANK'
[ -x "$python" ] || python=python3
while :; do
  flag=${1%%=*}
  case $flag in
    --num_gpus | --num_accelerators | --num_nodes | --master_port | --master_addr | --hostfile | \\
      -H | --launcher) case $1 in *=*) ;; *) shift ;; esac ;;
    --module) module=-m ;;
    --no_local_rank) rank= ;;
    --no_ssh_check | --force_multi | --quiet | -q) ;;
    -*) echo "muster: leave out deepspeed's $flag; -n and --gpu choose the ranks" >&2; exit 78 ;;
    *) break ;;
  esac
  shift
done
each='script=$1; shift; exec "$0" -u '$module' "$script" '$rank' "$@"'
exec "$python" -m torch.distributed.run --no-python -- /bin/sh -c "$each" "$python" "$@"
"""
