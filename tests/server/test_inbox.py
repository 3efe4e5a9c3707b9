from concurrent.futures import ThreadPoolExecutor
from functools import partial

from muster.control.inbox import Inbox, Phase
from tests.support.waiting import until


def named(name):
    return partial(lambda name, iteration: name, name)


def take(inbox):
    return [message.handle(None) for message in inbox.take(0)]


def test_an_iteration_takes_new_jobs_then_changes_as_they_came_and_then_questions():
    inbox = Inbox()
    inbox.request(Phase.QUESTION, named("ask"))
    inbox.report(named("started"))
    inbox.request(Phase.CHANGE, named("cancel"))
    inbox.report(named("ended"))
    inbox.request(Phase.ADMISSION, named("submit"))
    assert take(inbox) == ["submit", "started", "cancel", "ended", "ask"]
    assert take(inbox) == []


def test_a_request_passes_a_flood_of_reports_which_keep_their_order():
    inbox = Inbox()
    for number in range(10_000):
        inbox.report(named(number))
    inbox.request(Phase.QUESTION, named("ask"))
    *reports, last = take(inbox)
    assert (last, len(reports) < 10_000) == ("ask", True)
    while len(reports) < 10_000:
        reports += [message.handle(None) for message in inbox.take(None)]  # it must not sleep
    assert reports == [*range(10_000)]


def test_after_a_request_a_report_waits_to_share_the_next_iteration(monkeypatch):
    monkeypatch.setattr("muster.control.inbox._LINGER", 600)
    inbox = Inbox()
    inbox.request(Phase.ADMISSION, "first")
    inbox.take(None)
    inbox.report("started")

    with ThreadPoolExecutor() as pool:
        iteration = pool.submit(inbox.take, None)
        until(iteration.running, "the loop to wait")
        inbox.request(Phase.ADMISSION, "second")

    assert [message.handle for message in iteration.result()] == ["second", "started"]
    inbox.report("ended")
    assert [message.handle for message in inbox.take(0)] == ["ended"]  # a timer is due
