"""The certificate authorities that clients trust, and that the server trusts when it calls out."""

from __future__ import annotations

import os
import ssl

from muster.model.errors import InvalidInput, Problem


def context(ca_file: str | None = None) -> ssl.SSLContext:
    """The default authorities, plus those in `ca_file` or else in MUSTER_CA_FILE."""
    import httpx  # slow to import, and plain HTTP has no use for it

    trusted = httpx.create_ssl_context()
    if file := ca_file or os.environ.get("MUSTER_CA_FILE"):
        try:
            trusted.load_verify_locations(file)
        except OSError as error:
            cause = "it has none in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
            raise InvalidInput(Problem(f"cannot read certificates: {cause}", source=file)) from None
    return trusted
