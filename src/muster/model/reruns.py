"""Gives a rerun the environment variables that its first run had."""

from __future__ import annotations

import re

from muster.model.launch import SubmitContext

# They describe a shell or a login, and would be stale.
_OF_A_SESSION = re.compile(
    r"_|PWD|OLDPWD|SHLVL|TERM(_.*)?|COLORTERM|COLUMNS|LINES|DISPLAY|WINDOWID|STY|KRB5CCNAME"
    r"|(SSH|XDG_SESSION|DBUS|TMUX|VSCODE|SLURM)(_.*)?|MUSTER_(HOME|URL|TOKEN)"
)
_MAX_NAMED = 20


def with_first_variables(
    first: SubmitContext, now: SubmitContext | None
) -> tuple[SubmitContext, tuple[str, ...]]:
    """Also returns what to tell the user. It has names only, since a value may be secret."""
    if now is None:
        return first, ()
    before = {name: value for name, value in first.env.items() if not _OF_A_SESSION.fullmatch(name)}
    missing = [name for name in before if name not in now.env]
    changed = [name for name in before if now.env.get(name, before[name]) != before[name]]
    notes = (
        (missing, "these variables come from the first run, since this shell lacks them"),
        (changed, "these variables differ from the first run, and have this shell's values"),
    )
    said = tuple(f"{text}: {_listed(names)}" for names, text in notes if names)
    return now.model_copy(update={"env": before | now.env}), said


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
    return ", ".join(sorted(names)[:_MAX_NAMED]) + more
