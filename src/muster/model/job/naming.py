"""Makes a job's name of a file's, a program's or another system's."""

from __future__ import annotations

import re
import unicodedata


def as_job_name(text: str) -> str:
    """As near to any text as a name can be. It is empty if nothing of the text can stay."""
    decomposed = unicodedata.normalize("NFKD", text)
    unaccented = "".join(char for char in decomposed if not unicodedata.combining(char))
    return re.sub(r"[^A-Za-z0-9._-]+", "-", unaccented).strip("._-")[:63]
