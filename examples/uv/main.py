"""Needs a package that only this project has."""

import humanize

print(humanize.naturalsize(3_000_000))
