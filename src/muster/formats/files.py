"""Detects a file's format from its content or name, and reads it as a job or a queue file."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from muster.formats.parsed_file import OWN_FORMAT, ParsedFile
from muster.formats.parsing.document import Document, joined, parse_documents, read_source
from muster.model.errors import InvalidInput, Problem

_SBATCH = re.compile(r"(^|[\r\n])#SBATCH\s")
_SBATCH_SUFFIXES = (".sbatch", ".slurm")
_FOREIGN_FIELDS = frozenset(
    {"apiVersion", "kind", "partitions", "taskRoles", "spec", "mainApplicationFile"}
)
_JOB_FIELDS = frozenset({"command", "roles", "framework", "jobs"})
_LIMITS = frozenset({
    "max", "max_running", "max_priority", "max_non_preemptible", "max_per", "per_user", "users",
    "groups", "access", "parallel", "timeout",
})  # fmt: skip
_QUEUE_FIELDS = frozenset({"queues", "rules", "template"})


def read(*paths: str | Path) -> ParsedFile:
    """Several files are read as one of several documents. `-` is standard input."""
    if len(paths) == 1:
        return parse(*read_source(paths[0]))
    documents = []
    for text, source in map(read_source, paths):
        if is_batch_script(text, source):
            raise InvalidInput(Problem("is an sbatch script; convert it alone", source=source))
        documents += parse_documents(text, source)
    return _from_documents(documents)


def parse(text: str, source: str, *, for_slurm: bool = False) -> ParsedFile:
    """Raises InvalidInput for an error in the format. The result is not validated yet.

    `for_slurm` says that an sbatch script will go to Slurm itself.
    """
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    if is_batch_script(text, source):
        from muster.formats.importers import slurm

        return slurm.from_script(text, source, for_slurm=for_slurm)
    return _from_documents(parse_documents(text, source))


def is_batch_script(text: str, source: str) -> bool:
    return source.endswith(_SBATCH_SUFFIXES) or _SBATCH.search(text) is not None


def is_queue_file(document: Document) -> bool:
    """For a document in Muster's own format."""
    fields = set(document.data) if isinstance(document.data, Mapping) else set()
    return bool(fields & _QUEUE_FIELDS) and not fields & _JOB_FIELDS


def refuse_blank_limits(document: Document) -> None:
    """Any other blank field takes its default. For a limit, that would lift it."""
    for path in document.blanks:
        if _LIMITS.intersection(path[-2:]) and "env" not in path[-2:]:
            message = "is blank; give a value, or remove the line if there is to be no limit"
            raise InvalidInput(document.locate(Problem(message, path)))


def _from_documents(documents: list[Document]) -> ParsedFile:
    if any(_is_foreign(document.data) for document in documents):
        from muster.formats.importers import manifests  # late, so `muster run` starts quickly

        return manifests.convert(documents)
    for each in documents:
        refuse_blank_limits(each)
    document = joined(documents, "jobs")
    if is_queue_file(document):
        return ParsedFile(document.source, OWN_FORMAT, queues=document)
    return ParsedFile(document.source, OWN_FORMAT, job=document)


def _is_foreign(data: object) -> bool:
    first = data[0] if isinstance(data, list) and data else data
    if not isinstance(first, Mapping):
        return False
    is_submarines = isinstance(first.get("spec"), Mapping) and "roles" in first
    return (
        "apiVersion" in first
        or is_submarines
        or (bool(first.keys() & _FOREIGN_FIELDS) and not first.keys() & _JOB_FIELDS)
    )
