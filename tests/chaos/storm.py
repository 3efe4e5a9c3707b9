"""Keeps users submitting and following jobs while one seeded fault follows another."""

import itertools
import random
import signal
import threading
import time
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import muster as sdk
from tests.chaos import evidence
from tests.chaos.evidence import Plan, Seen
from tests.chaos.scenarios import SCENARIOS
from tests.chaos.sites import Site, User, patiently

LEASE = 1  # seconds: far below the default, so that most faults outlast it
PLAIN_USERS, MIXING_USERS = 2, 3
LOCAL = Site("local")


class Storm:
    def __init__(self, replicas, postgres, cluster, seed, kubernetes=None):
        """`cluster` is a site that the replicas know, and `kubernetes` the relay to it, if any."""
        self.faults, self.scenarios = Counter(), Counter()
        self._replicas = replicas
        self._postgres = postgres
        self._cluster = cluster
        self._kubernetes = kubernetes
        self._seed = seed
        self._folder = replicas.installation.directory
        self._calm = threading.Event()
        self._lock = threading.Lock()
        self._held = {}  # the ids of jobs that run through all the faults, by plan

    def hold(self, submit):
        """`submit` takes a job's fields and returns its id. It may be an older release's."""
        for plan in (Plan("held", tasks=2, held=True), Plan("held-far", True, 2, held=True)):
            self._held[plan] = submit(**self._fields(plan))
        return list(self._held.values())

    def run(self, count):
        """Returns the promises that were broken."""
        plans = evidence.plans(self._seed, 0.2)
        mixes = [
            (scenario, site)
            for scenario in SCENARIOS
            for site in (self._cluster, LOCAL)
            if scenario.__name__ not in site.lacks
        ]
        # Each user turns to a different replica first.
        every = itertools.cycle(self._replicas.all)
        clients = [
            self._replicas.client(*[next(every) for _ in range(4)][:3])
            for _ in range(PLAIN_USERS + MIXING_USERS)
        ]
        work = [partial(self._keep_submitting, plans, each) for each in clients[:PLAIN_USERS]]
        numbered = enumerate(itertools.cycle(mixes))
        work += [
            partial(self._keep_mixing, numbered, len(mixes), each) for each in clients[PLAIN_USERS:]
        ]
        with ThreadPoolExecutor(len(work) + len(self._held)) as pool:
            held = {p: pool.submit(_follow, job, clients[0]) for p, job in self._held.items()}
            users = [*map(pool.submit, work)]
            try:
                self._rage(count, [*users, *held.values()])
            finally:
                self._calm.set()
                (self._folder / "release").touch()
            done = {plan: result.result() for plan, result in held.items()}
            for user in users[:PLAIN_USERS]:
                done |= user.result()
            wrong = [finding for user in users[PLAIN_USERS:] for finding in user.result()]
        return wrong + self._judge(done, clients[0])

    def _keep_submitting(self, plans, client):
        done = {}
        while not self._calm.is_set():
            with self._lock:
                plan = next(plans)
            job = patiently(partial(client.submit, **self._fields(plan)))
            done[plan] = _follow(job, client)
        return done

    def _keep_mixing(self, numbered, at_least, client):
        wrong = []
        while True:
            with self._lock:
                number, (scenario, site) = next(numbered)
                if number >= at_least and self._calm.is_set():
                    return wrong
                self.scenarios[f"{scenario.__name__} on {site.name}"] += 1
            name = f"mixed{number:05}"
            try:
                scenario(User(client, site, name, self._folder / "mixed" / name, self._mark))
            except Exception:
                wrong.append(f"{name} on {site.name}: {traceback.format_exc()[-3000:]}")

    @property
    def _mark(self):
        return self._replicas.installation.mark

    def _fields(self, plan):
        env = {
            "EVIDENCE": str(self._folder),
            "SECONDS_TO_RUN": plan.seconds,
            "HELD": "yes" if plan.held else "",
            "FAILURES": plan.failures,
            "CODE": plan.code,
        }
        (empty := self._folder / "no-code").mkdir(exist_ok=True)
        return {
            "name": plan.name,
            "command": evidence.TASK,
            "replicas": plan.tasks,
            "retries": plan.retries,
            "resources": {"cpu": "10m" if plan.on_cluster else "700m"},  # so that some must queue
            "env": env | self._mark,
            "directory": str(empty),
            **(self._cluster if plan.on_cluster else LOCAL).fields,
        }

    def _judge(self, done, client):
        self.jobs = len(done)
        seen = {
            plan: Seen((job.state, job.exit_code), streamed, _by_task(client.stream(job)))
            for plan, (job, streamed) in done.items()
        }
        journals = {p.name: p.read_text() for p in self._folder.iterdir() if p.is_file()}
        names = [job.name for job in client.jobs()]
        mixed = Counter(name for name in names if name.startswith("mixed"))
        twice = [f"{name} is stored {times} times" for name, times in mixed.items() if times > 1]
        return twice + evidence.faults_in(seen, [n for n in names if n not in mixed], journals)

    def _rage(self, count, users):
        chance, kinds = random.Random(self._seed), self._kinds()
        deck = []
        while self.faults.total() < count and not any(user.done() for user in users):
            deck = deck or chance.sample(sorted(kinds), len(kinds))  # so that short runs have all
            leader = self._replicas.leader(meanwhile=self._revive)
            with ExitStack() as at_once:
                for _ in range(min(chance.choice([1, 1, 2]), len(deck))):
                    kind = deck.pop()
                    follower = chance.choice([r for r in self._replicas.all if r is not leader])
                    at_once.enter_context(kinds[kind](leader, follower))
                    self.faults[kind] += 1
                time.sleep(chance.uniform(0, 2 * LEASE))
            self._revive()
            time.sleep(chance.uniform(0, LEASE))

    def _kinds(self):
        def in_turn(harm, mend=lambda: None):
            @contextmanager
            def fault():
                harm()
                try:
                    yield
                finally:
                    mend()

            return fault()

        def terminate(replica):
            replica.send(signal.SIGCONT)
            replica.end(signal.SIGTERM)

        postgres, cluster = self._postgres, self._kubernetes
        kinds = {
            "leader killed": lambda leader, _: in_turn(leader.end),
            "leader told to stop": lambda leader, _: in_turn(lambda: terminate(leader)),
            "leader paused": lambda leader, _: leader.paused(),
            "leader cut from the database": lambda leader, _: leader.cut_off(),
            "leader's database connections broken": lambda leader, _: in_turn(leader.line.drop),
            "follower killed": lambda _, follower: in_turn(follower.end),
            "follower paused": lambda _, follower: follower.paused(),
            "database crashed": lambda *_: in_turn(postgres.stop, postgres.start),
        }
        if cluster:
            kinds["Kubernetes cut off"] = lambda *_: in_turn(cluster.cut, cluster.mend)
            kinds["Kubernetes connections broken"] = lambda *_: in_turn(cluster.drop)
        return kinds

    def _revive(self):
        """One that starts while the database is away ends by itself."""
        for replica in self._replicas.all:
            if not replica.is_alive:
                replica.start()


def _follow(job, client):
    streamed = _by_task(client.stream(job))
    return client.wait(job), streamed


def _by_task(records):
    output = defaultdict(str)
    for record in records:
        if isinstance(record, sdk.Output):
            output[record.task] += record.data.decode()
    return dict(output)
