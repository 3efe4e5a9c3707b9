"""How Slurm's commands write options, hosts, GPUs, times and file names. Raises ValueError."""

from __future__ import annotations

import re
from itertools import groupby
from typing import Iterable, Mapping, Sequence

_MAX_HOSTS = 10_000
_TIME = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,7})(?::([0-9]{1,7}))?(?::([0-9]{1,7}))?")
GPU_GRES = re.compile(r"none|(gres[/:])?gpu(:.*)?", re.IGNORECASE)
_GPUS = re.compile(
    r"(?:(?:gres[/:])?gpu(?::|$))?(?:([A-Za-z0-9_.-]*[A-Za-z][\w.-]*)(?::|$))?([0-9]{1,6})?"
)


class Options:
    """A command's options, such as `n|ntasks=`. With `=` one takes a value; with `?` it may."""

    def __init__(self, table: str, synonyms: Mapping[str, str]) -> None:
        self._synonyms = synonyms
        self._short: dict[str, str] = {}
        self._takes: dict[str, str] = {}
        for entry in table.split():
            letter, _, name = entry.rstrip("=?").rpartition("|")
            self._short[letter] = name
            self._takes[name] = entry[-1] if entry[-1] in "=?" else ""
        self.names = tuple(self._takes)

    def parse(self, arguments: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
        """The options by their long names, and the words after them, as getopt_long reads them."""
        words, found = list(arguments), []
        while words and words[0].startswith("-") and words[0] != "-":
            word = words.pop(0)
            if word == "--":
                break
            if word.startswith("--"):
                written, equals, value = word[2:].partition("=")
                name = self._completed(written)
            elif word[1] in self._short:
                name, equals, value = self._short[word[1]], word[2:], word[2:]
                if value and not self._takes[name]:  # several flags in one word
                    words.insert(0, f"-{value}")
                    value = ""
            else:
                raise ValueError(f"there is no option {word[:2]}")
            if self._takes.get(name) == "=" and not equals:
                if not words:
                    raise ValueError(f"--{name} needs a value")
                value = words.pop(0)
            found.append((name, value))
        return found, words

    def _completed(self, start: str) -> str:
        """An option that is not known keeps its name, for the caller to refuse."""
        start = self._synonyms.get(start, start)
        names = [name for name in self._takes if name.startswith(start)]
        if len(names) > 1 and start not in names:
            raise ValueError(f"--{start} may be --{names[0]} or --{names[1]}; write it out")
        return names[0] if len(names) == 1 else start


def hosts(text: str) -> list[str]:
    """From `gpu[01-03,7],login`."""
    found: list[str] = []
    for stem, numbers, end in re.findall(r"([^,\s\[]+)(?:\[([^\]]*)\]([^,\s]*))?", text):
        for span in numbers.split(",") if numbers else ():
            first, _, last = span.partition("-")
            is_range = re.fullmatch(r"[0-9]{1,9}(-[0-9]{1,9})?", span) and "[" not in end
            if not is_range or len(found) + int(last or first) - int(first) > _MAX_HOSTS:
                raise ValueError(f"{span!r} is not a range of up to 10,000 hosts, like 01-16")
            steps = range(int(first), int(last or first) + 1)
            found += [f"{stem}{number:0{len(first)}}{end}" for number in steps]
        found += [] if numbers else [stem]
    return found


def gpus(text: str) -> tuple[str, int]:
    """The model and the count, from `gpu:a100:2`, `a100:2`, `gpu` or `2`."""
    if text.lower() in ("", "none"):
        return "", 0
    if (match := _GPUS.fullmatch(text)) is None:
        raise ValueError(f"expected GPUs like gpu:2 or gpu:a100:2, not {text[:60]!r}")
    return match[1] or "", int(match[2] or 1)


def generic_resources(text: str) -> tuple[str, int]:
    """Like `gpus`, for --gres."""
    for part in text.split(","):
        if part and not GPU_GRES.fullmatch(part):
            raise ValueError(f"of generic resources Muster takes only GPUs, not {part[:60]!r}")
    return gpus(text)


def seconds(text: str) -> int:
    """Of a time limit, where 0 is none."""
    if text.lower() in ("", "unlimited", "infinite", "-1"):
        return 0
    if (match := _TIME.fullmatch(text)) is None:
        raise ValueError(f"expected MINUTES, H:MM:SS or DAYS-HOURS, not {text[:60]!r}")
    days, first, second, third = (int(part or 0) for part in match.groups())
    starts_with_hours = match[1] or match[4]
    rest = first * 3600 + second * 60 + third if starts_with_hours else first * 60 + second
    return days * 86400 + rest


def exports(text: str) -> tuple[bool, list[str], dict[str, str]]:
    """Of --export: whether all variables are passed on, those that are named, and those set."""
    parts = [part.partition("=") for part in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text)]
    named = [name for name, equals, _ in parts if not equals]
    values = {name: re.sub(r"""^(["'])(.*)\1$""", r"\2", v) for name, equals, v in parts if equals}
    return not parts or "ALL" in map(str.upper, named), named, values


def filename(pattern: str, env: Mapping[str, str]) -> str:
    """Fills in a pattern of --output, from the variables of the task that writes the file."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job, step = env["SLURM_JOB_ID"], env.get("SLURM_STEP_ID")
    values = {
        "%": "%",
        "A": env.get("SLURM_ARRAY_JOB_ID", job),
        "a": env.get("SLURM_ARRAY_TASK_ID", "4294967294"),
        "J": f"{job}.{step}" if step else job,
        "j": job,
        "N": env["SLURMD_NODENAME"],
        "n": env["SLURM_NODEID"],
        "s": step or "batch",
        "t": env["SLURM_PROCID"],
        "u": env["SLURM_JOB_USER"],
        "x": env["SLURM_JOB_NAME"],
    }

    def value_of(found: re.Match[str]) -> str:
        value = values[found[2]]
        return value.zfill(min(int(found[1] or 0), 10)) if value.isdecimal() else value

    return re.sub(r"%([0-9]{0,9})([%AaJjNnstux])", value_of, pattern)


def run_lengths(numbers: Iterable[int]) -> str:
    """As in `4(x2),3`."""
    runs = ((number, len(list(run))) for number, run in groupby(numbers))
    return ",".join(f"{number}(x{count})" if count > 1 else str(number) for number, count in runs)
