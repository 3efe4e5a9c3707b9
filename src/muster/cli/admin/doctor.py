"""`muster doctor`."""

from __future__ import annotations

import click

from muster.cli.common import connect, examples, json_flag
from muster.cli.output import print_json, say


@click.command(epilog=examples("muster doctor"))
@json_flag
def doctor(as_json: bool) -> None:
    """Check each cluster and Muster's permissions on it. Exits 1 if something is missing."""
    findings = connect().doctor()
    if as_json:
        print_json(findings)
    elif not findings:
        say("no clusters, so nothing to check; jobs run on this machine")
    for finding in () if as_json else findings:
        mark = "ok" if not finding.problem else "FAIL" if finding.required else "warn"
        say(f"{mark:<4}  {finding.cluster}: {finding.problem or finding.check}")
        if finding.problem and finding.remedy:
            say(f"      {finding.remedy}")
    raise SystemExit(any(finding.problem and finding.required for finding in findings))
