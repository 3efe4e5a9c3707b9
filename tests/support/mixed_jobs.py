"""Draws job files that mix features. Many break a rule, mostly one that relates two fields."""

NAMES = ("SEED", "RATE", "TOKEN")  # few, so that arrays, secrets and `env` collide
_TIMES = (0.25, "90s", "1h30m", 10, "2d")
_SIZES = ("64Mi", "1G", "1536Ki", 123456789)
_CODES = ([75], [78], [], [3, 75], "128-130")
_PATCHES = (
    {"metadata": {"labels": {"a": "grüß"}}},
    {"spec": {"priority": 2**70, "x": [1.5, None, True]}},
    {"spec": {"x": "\ud800"}},
)


def draw(chance, earlier=()):
    """`earlier` has the names and ids of jobs that it may run after."""
    job = _job(chance, earlier) | _some(chance, 0.25, array=lambda: _array(chance))
    if chance.random() < 0.2:
        parts = [_job(chance, [f"j{n}" for n in range(i)]) | {"name": f"j{i}"} for i in range(3)]
        parts[1] |= _some(chance, 0.3, array=lambda: _array(chance))
        kept = ("name", "array", "env", "secrets", "dialect", "exit_codes", "grace", "after")
        job = {key: job[key] for key in kept if key in job} | {"jobs": parts}
    schedules = ("@daily", {"cron": "0 3 * * *", "timezone": "Asia/Tokyo", "overlap": "wait"})
    return job | _some(chance, 0.1, schedule=schedules)


def _job(chance, earlier):
    def variables():
        return dict.fromkeys(chance.sample(NAMES, chance.randint(1, 2)), "token")

    def codes():
        return _some(chance, 0.7, transient=_CODES, permanent=_CODES)

    job = {"name": f"job{chance.randrange(10**6)}"}
    job |= _some(
        chance,
        0.25,
        env=variables,
        secrets=variables,
        dialect=("volcano", "slurm", "kubernetes", "launcher"),
        exit_codes=codes,
        preemptible=(True, False),
        grace=(0, *_TIMES),
    )
    job |= _some(
        chance,
        0.06,
        framework=("pytorch", "mpi", "ray", "tensorflow"),
        priority=(0, -5, 7),
        retries=(0, 3),
        max_wait=(0, "1h"),
        more_memory=({"max": "8Gi"}, {"max": "3G", "factor": 1.5}),
        watchdog=({"silence": "1h"}, {"stall": 90, "progress": "step"}),
        completion=({"min_succeeded": 1}, {"roles": ["a"], "min_failed": 10**30}),
        on=([{"event": "hung", "do": "fail"}], {"exit_codes": [3], "do": "restart_job"}),
        links=(["http"], {"ui": {"port": "http", "path": "/x", "app": "jupyter"}}),
        pod=lambda: _pod(chance) | _some(chance, 0.5, ship_code=(True, False)),
        prefer=({"rack": ["a", "b"]}, {"zone": "z"}),
        outputs=({"model": "/tmp/out/${MUSTER_JOB}"},),
        **dict.fromkeys(("timeout", "checkpoints", "backoff", "deadline"), _TIMES),
    )
    if earlier:
        others = [[other] for other in earlier[-4:]]
        job |= _some(chance, 0.25, after=others, after_end=others, after_failure=others)
    health = {"path": "/ok", "every": 0.5, "start": "10m"}
    services = (True, {"health": health, "drain": 0}, {"protocol": "tcp", "min_available": 0})
    service = _some(chance, 0.2, service=services)
    roles = chance.sample("abc", chance.randint(1, 2))
    return job | {"roles": {name: _role(chance, variables) | service for name in roles}}


def _role(chance, variables):
    role = {"command": chance.choice(("true", ["echo", "ünï", ""])), "ports": ["http"]}
    return role | _some(
        chance,
        0.15,
        replicas=(1, 2, {"min": 1, "max": 3}, {"min": 0, "max": 1}),
        resources=lambda: {"cpu": chance.choice((0.001, 0.5)), "memory": chance.choice(_SIZES)},
        env=variables,
        pod=lambda: _pod(chance),
        on=([{"event": "failed", "do": "restart_task", "retries": n} for n in ("always", 2**64)],),
        affinity=({"job": "other", "required": False},),
        anti_affinity=({"job": "other", "per": "rack", "at_most": 2},),
    )


def _pod(chance):
    volumes = ({"/a": {"scratch": "1Gi"}}, {"/b": {"claim": "c", "read_only": True}})
    return _some(chance, 0.4, volumes=volumes, shared_memory=_SIZES, patch=_PATCHES)


def _array(chance):
    name = chance.choice(NAMES)
    kinds = ({"count": 3}, {"grid": {name: [1, "b"]}}, {"list": [{name: 1}, {"OTHER": 2}]})
    return chance.choice(kinds) | _some(chance, 0.2, parallel=(1, 2), only=("1", "0-1"))


def _some(chance, likelihood, **choices):
    return {
        field: options() if callable(options) else chance.choice(options)
        for field, options in choices.items()
        if chance.random() < likelihood
    }
