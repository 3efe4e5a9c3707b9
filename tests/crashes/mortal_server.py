"""The real server, killed with SIGKILL again and again. Prints the cause of each death.

    python mortal_server.py POINT PORT     dies each time it reaches that point anew
    python mortal_server.py SEED PORT      dies at random moments and at random points

Each life is forked from this warm process, so that a test can afford hundreds.
"""

import itertools
import os
import random
import signal
import sys

import alembic.command  # noqa: F401

from muster.api import create_app
from muster.backends.local.backend import LocalBackend
from muster.backends.local.launcher import Launcher
from muster.backends.local.record import Record
from muster.control import ControlLoop
from muster.home import Home
from muster.model.job.spec import JobSpec
from muster.model.queue.spec import QueueConfig
from muster.server.process import serve
from muster.store import Store

# Every step from a request to its effect on a process, and back.
STEPS = {
    "stage": (LocalBackend, "stage"),
    "commit": (Store, "commit"),
    "start": (LocalBackend, "start"),
    "reserve": (Record, "reserve"),
    "send": (Launcher, "send"),
    "stop": (LocalBackend, "stop"),
    "unstage": (LocalBackend, "unstage"),
}
POINTS = [f"{side} {step}" for step in STEPS for side in ("before", "after")]


def die(cause):
    os.write(sys.stdout.fileno(), f"{cause}\n".encode())
    os.kill(os.getpid(), signal.SIGKILL)


def arm(point, spared):
    """Die at this point, once it has been passed `spared` times."""
    side, step = point.split()
    owner, name = STEPS[step]
    original, passes = getattr(owner, name), itertools.count()

    def mortal(*arguments, **options):
        doomed = next(passes) >= spared
        if doomed and side == "before":
            die(point)
        original(*arguments, **options)
        if doomed:
            die(point)

    setattr(owner, name, mortal)


def arm_timer(seconds):
    """Counts the server's CPU time, so that it gets as far on a busy machine as on an idle one."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


def arm_timer_for_adoption(seconds):
    start = ControlLoop.start

    def mortal(control):
        arm_timer(seconds)
        start(control)

    ControlLoop.start = mortal


def live(plan, port, life):
    chance = random.Random(f"{plan} {life}")
    signal.signal(signal.SIGPROF, lambda *_: die("at a random moment"))
    if plan in POINTS:
        # Each life gets one step further than the last, so the work goes on to the end.
        arm(plan, spared=life if plan.split()[1] != "commit" else plan.startswith("before"))
    elif chance.random() < 0.2:
        arm_timer_for_adoption(chance.uniform(0.001, 0.05))
    else:
        arm(chance.choice(POINTS), spared=chance.randrange(8))

    def when_ready(_):
        if plan not in POINTS:
            arm_timer(chance.uniform(0.001, 0.5))

    serve(Home.from_environment(), port, on_ready=when_ready)


def warm_up():
    """Pydantic builds its validators on first use, which would otherwise be in every life."""
    create_app(None, None, probed=False)
    JobSpec.parse({"command": "true"}).dump()
    QueueConfig.parse({})


if __name__ == "__main__":
    warm_up()
    for life in itertools.count():
        if os.fork() == 0:
            live(sys.argv[1], int(sys.argv[2]), life)
            os._exit(0)
        if os.waitstatus_to_exitcode(os.wait()[1]) != -signal.SIGKILL:
            sys.exit("the server ended by itself")
