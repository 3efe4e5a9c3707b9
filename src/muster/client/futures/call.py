"""Makes one call, as a task. It is sent as text, since an image need not have Muster.

Arguments: a directory for a large result, the file of a large call, and a small call's pieces.
"""

import base64
import os
import pickle
import sys
import traceback
import zlib
from pathlib import Path

MARK = "muster-result:"
MAX_IN_LOG = 6 * 2**20  # a node keeps 10Mi of a pod's output, and Base64 adds a third


def _dumps(value: object) -> bytes:
    try:
        import cloudpickle
    except ImportError:
        return pickle.dumps(value)
    return bytes(cloudpickle.dumps(value))


def _call(file: str, pieces: "list[str]") -> object:
    packed = Path(file).read_bytes() if file else base64.b64decode("".join(pieces))
    version, search_path, call = pickle.loads(zlib.decompress(packed))
    if version not in (None, sys.version_info[:2]):
        wanted = ".".join(map(str, version))
        raise RuntimeError(f"the call has code for Python {wanted}; choose an image that has it")
    sys.path[:0] = search_path
    function, arguments, keywords = pickle.loads(call)
    return function(*arguments, **keywords)


def _result(value: object, directory: str) -> bytes:
    """Empty if it has been put in the directory."""
    packed = zlib.compress(pickle.dumps((_dumps(value), None)), 1)
    if len(packed) <= MAX_IN_LOG:
        return packed
    if not directory:
        raise ValueError("the result is over 6Mi; give the executor a `storage` directory or URL")
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "result").write_bytes(packed)
    return b""


def _failure(error: BaseException) -> bytes:
    text = traceback.format_exc()
    sys.stderr.write(text)
    try:
        pickled = _dumps(error)
    except Exception:
        pickled = b""
    return zlib.compress(pickle.dumps((pickled, text)), 1)


if __name__ == "__main__":
    storage, call_file, *call_pieces = sys.argv[1:]
    own = storage and f"{storage}/{os.environ['MUSTER_JOB']}"
    with os.fdopen(os.dup(1), "wb") as log:  # the call may redirect or close its own
        try:
            returned = _call(os.environ.get("MUSTER_INPUT_CALL", call_file), call_pieces)
            code, outcome = 0, _result(returned, os.environ.get("MUSTER_OUTPUT_RESULT", own))
        except BaseException as raised:
            code, outcome = 1, _failure(raised)
        for stream in (sys.stdout, sys.stderr):
            if not stream.closed:
                stream.flush()
        log.write(b"\n" + MARK.encode() + base64.b64encode(outcome) + b"\n")
    sys.exit(code)
