"""Rewrites commands and shell scripts, so that the scripts they start are the submitted ones.

A shell has no hook for this. So each command that may start a script gets `run.sh` put before it,
which looks the script up once its name has been expanded, and otherwise changes nothing.
"""

from __future__ import annotations

import hashlib
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from muster.local_code.languages import OTHER_INTERPRETER, PYTHON, SHELL, Language, language_of
from muster.model.job.dialects import SCRIPT

_BRACKETED = r"\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)"
_QUOTED = rf"""'[^']*+'|"(?:\\.|\${_BRACKETED}|[^"\\])*+"|`[^`]*+`"""
_TOKEN = re.compile(
    r"(?P<comment>\#[^\n]*+)"
    r"""|(?P<skip>\\\n|<<<|<<-?[ \t]*+\\?['"]?(?P<heredoc>[A-Za-z_][\w.-]*+)['"]?)"""
    r"|(?P<redirect>\d*+[<>][>&|]?+(?!\())"
    r"|(?P<end>[;&|()\n])"
    rf"""|(?P<word>(?:\\[^\n]|[$=]{_BRACKETED}|\$\{{[^}}]*+\}}|{_QUOTED}|[^\s;&|()<>'"`\\])++)""",
    re.DOTALL,
)
_SUBSTITUTION = re.compile(rf"\\.|^'[^']*+'|\$(?!\(\()(?P<inside>{_BRACKETED})", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_OWN_NAME = re.compile(r"(?<=\$\{)BASH_SOURCE(\[0\])?(?=[}%#:/])|(?<=\$)BASH_SOURCE\b")
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "time", "exec"}
_WRAPPERS = re.compile(
    r"(.*/)?(env|nohup|nice|ionice|timeout|time|stdbuf|taskset|numactl|setsid|flock|xargs|command"
    r"|srun|mpirun|mpiexec|uv|poetry|pixi|conda|mamba|micromamba)"
)


@dataclass(frozen=True, slots=True)
class Rewriter:
    runner: str  # the path of `run.sh`
    hook: str  # the directory that must stay first on PYTHONPATH
    names: Collection[str]  # of the scripts that `runner` has, without their directories

    def command(self, argv: Sequence[str]) -> list[str]:
        if argv and argv[0] == SCRIPT:
            is_shell = language_of("", argv[1].encode()) is Language.SHELL
            return [SCRIPT, self.script(argv[1]) if is_shell else argv[1], *argv[2:]]
        words, start = list(argv), self._start(argv)
        for position, word in enumerate(argv[:start]):
            if word.startswith("PYTHONPATH=") and _WRAPPERS.fullmatch(argv[0]):
                words[position] = word.replace("=", f"={self.hook}:", 1)
        if (text := _script_argument(argv, start)) is not None:
            words[text] = self.script(argv[text])
        elif self._may_start_script(argv[start:]):
            words.insert(start, self.runner)
        return words

    def file(self, path: str, text: str) -> str:
        """A script that is run from a copy, and must still find itself at `path`."""
        variable = f"_muster_{hashlib.sha256(ascii(path).encode()).hexdigest()[:8]}"
        text, uses = _OWN_NAME.subn(variable, self.script(text))
        path = shlex.quote(path)
        is_main = f'[ "$0" -ef {path} ] || [ ! -e "$0" -a "${{0##*/}}" = "${{{variable}##*/}}" ]'
        own_name = f"{variable}={path}; if {is_main}; then {variable}=$0; fi; "
        return own_name * bool(uses) + text  # on its first line, so that line numbers stay

    def script(self, text: str) -> str:
        edits = [edit for command in _simple_commands(text) for edit in self._edits(command)]
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        return text

    def _edits(self, command: list[re.Match[str]]) -> Iterator[tuple[int, int, str]]:
        written = [token[0] for token in command]
        words = [re.sub("['\"]", "", word) for word in written]
        new = [_SUBSTITUTION.sub(self._substitution, word) for word in written]
        for position, word in enumerate(new):
            if found := re.match('"?PYTHONPATH=', word):
                new[position] = f"{found[0]}{_escaped(self.hook)}:{word[found.end() :]}"
        start, runner = self._start(words), _escaped(self.runner)
        if (at := _script_argument(words, start)) is not None:
            if re.fullmatch(r"""'[^']*'|"[^"]*\"""", word := written[at]):
                inner = self.script(word[1:-1]) if word[0] == "'" else self._unsourced(word[1:-1])
                new[at] = word[0] + inner + word[0]
        elif self.names and words[start : start + 1] in (["."], ["source"]) and words[start + 1 :]:
            new[start + 1] = f'"$({runner} --find {new[start + 1]})"'
        elif self._may_start_script(words[start:]):
            new[start] = f"{runner} {new[start]}"
        for token, word in zip(command, new, strict=True):
            if word != token[0]:
                yield token.start(), token.end(), word

    def _unsourced(self, text: str) -> str:
        """For text in double quotes, where another pair would end them."""
        return text if '"' in (new := self.script(text)) else new

    def _substitution(self, found: re.Match[str]) -> str:
        return f"$({self.script(found['inside'][1:-1])})" if found["inside"] else found[0]

    def _start(self, words: Sequence[str]) -> int:
        """The position of the program, past assignments and the likes of `timeout 5`."""
        start = 0
        while words[start:] and (words[start] in _KEYWORDS or _ASSIGNMENT.match(words[start])):
            start += 1
        if words[start:] and _WRAPPERS.fullmatch(words[start]):
            for position, word in enumerate(words[start + 1 :], start + 1):
                if _is_interpreter(word) or PYTHON.fullmatch(word) or self._is_script(word):
                    return position
        return start

    def _may_start_script(self, words: Sequence[str]) -> bool:
        if not words or not self.names:
            return False
        if PYTHON.fullmatch(words[0]):
            return _ignores_pythonpath(words[1:])
        return self._is_script(words[0]) or (len(words) > 1 and _is_interpreter(words[0]))

    def _is_script(self, word: str) -> bool:
        _, slash, name = word.rpartition("/")
        return bool(slash) and name in self.names and not _ASSIGNMENT.match(word)


def only_command(argv: Sequence[str]) -> list[str]:
    """Its words, or none if it is a script of several commands."""
    if (at := _script_argument(argv, 0)) is None:
        return list(argv)
    commands = [words for words in _simple_commands(argv[at]) if words]
    return [re.sub("['\"]", "", word[0]) for word in commands[0]] if len(commands) == 1 else []


def _is_interpreter(word: str) -> bool:
    return bool(SHELL.fullmatch(word) or OTHER_INTERPRETER.fullmatch(word))


def _ignores_pythonpath(arguments: Sequence[str]) -> bool:
    for word in arguments:
        if not re.fullmatch("-[bBdEiIOPqsSuv]+", word):
            return False
        if re.search("[EIS]", word):
            return True
    return False


def _script_argument(words: Sequence[str], start: int) -> int | None:
    """The position of TEXT in `sh -c TEXT`."""
    if words[start:] and SHELL.fullmatch(words[start]):
        for position in range(start + 1, len(words) - 1):
            if re.fullmatch("-[a-z]*c[a-z]*", words[position]):
                return position + 1
            if not (words[position].startswith("-") or re.fullmatch("-.*o", words[position - 1])):
                break
    return None


def _simple_commands(text: str) -> Iterator[list[re.Match[str]]]:
    """The words of each, without comments, redirections and here-documents."""
    words: list[re.Match[str]] = []
    heredocs: list[str] = []
    position, cases, is_target, in_pattern = 0, 0, False, False
    while token := _TOKEN.search(text, position):
        position = token.end()
        cases -= token[0] == "esac" and cases > 0
        if token["heredoc"]:
            heredocs.append(token["heredoc"])
        elif in_pattern:  # of a `case`
            in_pattern = token[0] not in (")", "esac")
        elif token["word"] and not is_target:
            words.append(token)
            if token[0] == "in" and len(words) > 2 and words[-3][0] == "case":
                words, in_pattern, cases = [], True, cases + 1
        elif token["end"]:
            in_pattern = cases > 0 and text.startswith((";;", ";&"), token.start())
            yield words
            words = []
            while token["end"] == "\n" and heredocs:
                last_line = re.compile(rf"^\t*{re.escape(heredocs.pop(0))}$", re.MULTILINE)
                position = found.end() if (found := last_line.search(text, position)) else position
        is_target = bool(token["redirect"])
    yield words


def _escaped(path: str) -> str:
    """Quotes would not do, since the path may itself come to stand between quotes."""
    return re.sub(r"[^\w/.@+,=%-]", r"\\\g<0>", path)
