"""TensorBoard that answers only the proxy. A task runs this file's text, so it imports no Muster.

It shows its argument, or else the directories in the LOGS_OF environment variables.
"""

import hmac
import os
import sys
import tempfile
from pathlib import Path
from typing import Any


def guarded(app: Any) -> Any:
    secret = os.environ["MUSTER_LINK_SECRET"].encode()

    def check(environ: Any, start_response: Any) -> Any:
        if hmac.compare_digest(environ.get("HTTP_MUSTER_LINK_SECRET", "").encode(), secret):
            return app(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"open this with `muster open`\n"]

    return check


def main() -> None:
    try:
        from tensorboard import program
    except ImportError as error:
        sys.exit(f"{error}; `pip install tensorboard`, or give an image that has it")
    board = program.TensorBoard(
        server_class=lambda app, flags: program.WerkzeugServer(guarded(app), flags)
    )
    with tempfile.TemporaryDirectory() as together:
        for name, directory in os.environ.items():
            if name.startswith("LOGS_OF_"):
                Path(together, name.removeprefix("LOGS_OF_")).symlink_to(directory)
        board.configure(
            logdir=sys.argv[1] if len(sys.argv) > 1 else together,
            host=os.environ.get("MUSTER_LISTEN_HOST", "127.0.0.1"),
            port=int(os.environ.get("MUSTER_PORT_BOARD") or os.environ["MUSTER_PORT_TENSORBOARD"]),
            load_fast="false",  # the fast loader opens a port of its own, to anyone
        )
        sys.exit(board.main())


if __name__ == "__main__":
    main()
