"""The manual's links lead somewhere, and its examples are true."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import click
import pytest
import yaml
from jsonschema import Draft202012Validator

from muster.cli.files.validate import check
from muster.cli.main import muster as commands
from muster.formats.parsing.document import parse_document
from muster.formats.parsing.schema import FILES, schema_of
from tests.support.installation import CHECKOUT

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted(CHECKOUT.glob("docs/**/*.md"))]
REFERENCE = CHECKOUT / "docs/reference"
INTERNALS = {"architecture.md", "scheduler-internals.md", "CONTRIBUTING.md"}
MANUAL = [page for page in PAGES if page.parent != REFERENCE and page.name not in INTERNALS]
LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)")
COMMAND_LINE = re.compile(r"(?:^|\$ |\$\(|&& |\| )muster (.*)", re.MULTILINE)
RETIRED_WORDS = re.compile(
    r"(?i:\b(rooms?|folders?|bookings?|booked|guests?|chores?|patience|learnt|audit trail"
    r"|sets? aside|in line|last words|other people's pods)\b)|\b(TERM|KILL)\b"
)
SHELL_WORDS = {"|", "||", "&&", ";", "&", ">", ">>", "<", "<<", ")"}


def short(page):
    return str(page.relative_to(CHECKOUT))


def outside_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def headings(page):
    return re.findall(r"^#+ (.*)", outside_blocks(page), re.MULTILINE)


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings(page)}


def retired_words(page):
    """Fields and values keep their spelling, so code is left out, and so are links' targets."""
    prose = re.sub(r"`[^`]*`|\]\([^)]*\)", "", outside_blocks(page))
    return [found[0] for found in RETIRED_WORDS.finditer(" ".join(prose.split()))]


def blocks(page, *languages):
    return re.findall(rf"```(?:{'|'.join(languages)})\n(.*?)```", page.read_text(), re.DOTALL)


def own_files():
    """Those in the manual and in `examples`, as against other systems' files and fragments."""
    shown = [(short(page), block) for page in PAGES for block in blocks(page, "yaml")]
    kept = [(short(file), file.read_text()) for file in CHECKOUT.glob("examples/**/*.yaml")]
    whole = re.compile(r"^(command|roles|jobs|queues):", re.MULTILINE)
    return [(name, text) for name, text in shown + kept if whole.search(text)]


def command_lines(page):
    for block in blocks(page, "sh", "console"):
        for rest in COMMAND_LINE.findall(block.replace("\\\n", " ")):
            words = shlex.shlex(rest, posix=True, punctuation_chars=True)
            words.whitespace_split = True
            yield [*takewhile(lambda word: word not in SHELL_WORDS, words)]


def parse(command, words):
    """Raises for a command or a flag that does not exist. No file is opened and nothing is run."""
    context = click.Context(command)
    _, rest, _ = command.make_parser(context).parse_args(list(words))
    if isinstance(command, click.Group) and rest:
        _, inner, rest = command.resolve_command(context, rest)
        parse(inner, rest)


@pytest.mark.parametrize("page", PAGES, ids=short)
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)


def test_every_page_can_be_reached_from_the_readme():
    reached = [CHECKOUT / "README.md"]
    for page in reached:
        linked = {(page.parent / path).resolve() for path, _ in LINK.findall(page.read_text())}
        reached += [each for each in linked if each in PAGES and each not in reached]
    assert set(PAGES) - set(reached) == set()


def test_the_readme_lists_every_page():
    listed = {CHECKOUT / path for path, _ in LINK.findall((CHECKOUT / "README.md").read_text())}
    assert set(CHECKOUT.glob("docs/**/*.md")) - listed == set()


@pytest.mark.parametrize(
    ("term", "page"),
    [
        ("quota", "scheduling.md"),
        ("DRF", "scheduling.md"),
        ("bin packing", "scheduling.md"),
        ("fractional GPU", "scheduling.md"),
        ("environment variable", "jobs.md"),
        ("SIGTERM", "jobs.md"),
        ("SSO", "access.md"),
        ("leader election", "availability.md"),
        ("gang scheduling", "jobs.md"),
        ("backfill", "scheduling.md"),
        ("multi-tenant", "access.md"),
        ("chargeback", "usage.md"),
        ("hyperparameter sweep", "workflows.md"),
        ("RDMA", "kubernetes.md"),
        ("troubleshooting", "troubleshooting.md"),
    ],
)
def test_a_term_of_the_field_is_in_a_heading(term, page):
    found = re.compile(rf"\b{term}s?\b", re.IGNORECASE)
    assert any(map(found.search, headings(CHECKOUT / "docs" / page)))


@pytest.mark.parametrize("page", MANUAL, ids=short)
def test_the_prose_has_no_retired_word(page):
    assert retired_words(page) == []


def test_a_retired_word_would_be_found_in_prose_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Room is set\naside by TERM.\n```\nfolder\n```\n`room`, [SIGTERM](#room), term")
    assert retired_words(page) == ["Room", "set aside", "TERM"]


def test_whole_job_queue_and_scenario_files_are_valid():
    files = own_files()
    assert len(files) > 10
    for name, text in files:
        check(parse_document(text, name))


@pytest.mark.parametrize("page", PAGES, ids=short)
def test_every_command_and_flag_that_is_shown_exists(page):
    for words in command_lines(page):
        parse(commands, words)


@pytest.mark.parametrize("words", ["lst", "run --replcas 2", "queues aply x", "nodes drain --x"])
def test_a_wrong_command_or_flag_would_be_found(words):
    with pytest.raises(click.UsageError):
        parse(commands, words.split())


def test_every_command_is_listed():
    listed = re.findall(r"[`|] ?([a-z-]+)", (CHECKOUT / "docs/commands.md").read_text())
    assert set(commands.list_commands(None)) - set(listed) == set()


@pytest.mark.parametrize("page", ["getting-started.md", "api.md", "study.md"])
def test_a_page_runs_from_top_to_bottom(install, page):
    muster = install()
    (muster.directory / "examples").symlink_to(CHECKOUT / "examples")
    env = muster.env | {"PATH": f"{Path(sys.executable).parent}:{muster.env['PATH']}"}
    text, ran = (CHECKOUT / "docs" / page).read_text(), 0
    for language, block in re.findall(r"```(sh|python|yaml)\n(.*?)```", text, re.DOTALL):
        if saved := re.match(r"# (\S+\.(?:yaml|py))\n", block):
            muster.write(saved[1], block)
            continue
        program = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
        done = subprocess.run(
            [*program, "-c", block], cwd=muster.directory, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, (block, done.stdout, done.stderr)
        ran += 1
    assert ran


def test_the_reference_is_what_the_code_gives():
    for name, text in runpy.run_path(str(REFERENCE / "generate.py"))["files"]().items():
        assert (REFERENCE / name).read_text() == text, "run: python docs/reference/generate.py"


@pytest.mark.parametrize("kind", FILES)
def test_every_field_in_the_reference_is_explained(kind):
    Draft202012Validator.check_schema(schema := schema_of(kind))
    fields = {
        f"{model}.{field}": rules
        for model, definition in schema["$defs"].items()
        for field, rules in definition["properties"].items()
    }
    assert [name for name, rules in fields.items() if "description" not in rules] == []


def test_the_schemas_take_the_manuals_files_and_refuse_wrong_ones():
    job, queues = (Draft202012Validator(schema_of(kind)) for kind in ("job", "queues"))
    for _, text in own_files():
        # PyYAML reads the key `on` as true, and editors do not.
        data = json.loads(json.dumps(yaml.safe_load(text), default=str).replace('"true":', '"on":'))
        if "nodes" not in data:
            (queues if "queues" in data else job).validate(data)
    wrong = [{"replcas": 2}, {"priority": 2**40}, {"roles": {"a": {"replicas": "many"}}}]
    assert [*map(job.is_valid, wrong), queues.is_valid({"queues": [{}]})] == [False] * 4
