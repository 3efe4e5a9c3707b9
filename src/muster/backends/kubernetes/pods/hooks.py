"""The `preStop` hook of a task's container."""

from __future__ import annotations

from muster.backends.kubernetes.pods.parts import BUSYBOX, RUN_PROGRAM, STATE_DIR
from muster.backends.kubernetes.pods.patching import Manifest

_MARK = f": >{STATE_DIR}/stopping"
# The kubelet would signal process 1 alone, and a shell passes no signal on.
_SIGNAL = f"[ ! -e {STATE_DIR}/supervised ] || kill -TERM -1 || :"


def add_stop_hook(main: Manifest, notice: int) -> None:
    """It waits for `notice` seconds, runs the job's own hook, and then signals every process."""
    lifecycle = main.get("lifecycle", {})
    own = _as_command(lifecycle.get("preStop", {}), main)
    steps = [f"{BUSYBOX} sleep {notice}" * bool(notice), _MARK, f"({RUN_PROGRAM})" * bool(own)]
    script = "; ".join([*filter(None, steps), _SIGNAL])
    command = [BUSYBOX, "sh", "-c", script, *(["preStop", *own] if own else [])]
    main["lifecycle"] = lifecycle | {"preStop": {"exec": {"command": command}}}


def _as_command(handler: Manifest, main: Manifest) -> list[str]:
    if request := handler.get("httpGet"):
        named = {port.get("name"): port.get("containerPort") for port in main.get("ports", ())}
        port = named.get(request.get("port"), request.get("port"))
        scheme, path = request.get("scheme", "http").lower(), request.get("path", "").lstrip("/")
        headers = [
            f"--header={h.get('name')}: {h.get('value')}" for h in request.get("httpHeaders", ())
        ]
        url = f"{scheme}://{request.get('host', '127.0.0.1')}:{port}/{path}"
        return [BUSYBOX, "wget", "-qO", "/dev/null", *headers, url]
    if "sleep" in handler:
        return [BUSYBOX, "sleep", str(handler["sleep"].get("seconds", 0))]
    return list(handler.get("exec", {}).get("command", ()))
