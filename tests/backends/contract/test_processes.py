"""What every backend that runs real processes promises of them."""

import time

from muster.model.state.job import Outcome
from muster.model.views.exec import Resize

AWKWARD = ["a b", '{"lr": 0.1}', "it's", "$HOME", "$(PATH)", "*", "", "--queue", "two\nlines"]


def test_a_task_reports_its_start_its_exit_code_and_all_its_output_in_order(real_driver):
    attempt = real_driver.run("echo out; echo err >&2; seq 5000; printf '\\377 no newline'; exit 3")

    start, end = real_driver.started(attempt), real_driver.ended(attempt)

    assert (end.outcome, end.exit_code, end.message) == (Outcome.FAILED, 3, "exited with code 3")
    assert attempt.placed_at <= start.at <= end.at <= time.time()
    numbers = "".join(f"{number}\n" for number in range(1, 5001)).encode()
    assert real_driver.log(attempt) == b"out\nerr\n" + numbers + b"\xff no newline"
    assert real_driver.backend.read_log(attempt, 4, 3) == (4, b"err")
    assert real_driver.backend.log_size(attempt) == len(real_driver.log(attempt))


def test_c29_arguments_and_variables_arrive_unchanged(real_driver):
    show = 'printf "[%s]" "$@" "$ODD"'
    attempt = real_driver.run(["sh", "-c", show, "sh", *AWKWARD, "$$"], env={"ODD": "$(HOME) $$ $"})

    real_driver.ended(attempt)

    expected = [*AWKWARD, "$$", "$(HOME) $$ $"]
    assert real_driver.log(attempt).decode() == "".join(f"[{word}]" for word in expected)


def test_a_missing_command_cannot_start_and_is_named(real_driver):
    end = real_driver.ended(real_driver.run(["no-such-program"]))

    assert (end.outcome, end.exit_code) == (Outcome.CANNOT_START, 127)
    assert end.message == "could not start: command not found: 'no-such-program'"


def test_a_stop_gives_every_process_time_and_then_ends_all_of_them(real_driver):
    saver = "(trap 'sleep 1; echo saved; exit' TERM; echo ready; while :; do sleep 0.1; done) 2>&-"
    deaf = "setsid sh -c \"trap '' TERM; echo deaf; sleep 600\""
    attempt = real_driver.run(f"{saver} & {deaf} & wait", grace=8)
    for word in (b"ready", b"deaf"):
        real_driver.until_logged(attempt, word)

    real_driver.backend.stop(attempt)

    assert real_driver.ended(attempt).outcome is Outcome.STOPPED
    assert real_driver.log(attempt).endswith(b"saved\n")


def test_what_a_task_leaves_running_is_told_to_end_with_it(real_driver):
    left = "(trap 'echo told; exit' TERM; : >$MUSTER_CHECKPOINT_DIR/up; sleep 600 & wait) &"
    command = f"{left} until [ -e $MUSTER_CHECKPOINT_DIR/up ]; do sleep 0.1; done"
    attempt = real_driver.run(command, grace=20)

    assert real_driver.ended(attempt).outcome is Outcome.SUCCEEDED
    assert real_driver.log(attempt) == b"told\n"


def test_a_new_backend_adopts_a_task_and_starting_it_again_does_nothing(real_driver):
    go = "$MUSTER_CHECKPOINT_DIR/go"
    attempt = real_driver.run(f"echo once; until [ -e {go} ]; do sleep 0.1; done; echo end; exit 5")
    real_driver.start(attempt)
    real_driver.until_logged(attempt, b"once")
    real_driver.backend.close()

    real_driver.restart()
    real_driver.start(attempt)
    real_driver.started(attempt)
    real_driver.execute(attempt, "sh", "-c", f"(sleep 0.5; : >{go}) <&- >&- 2>&- &")

    assert real_driver.ended(attempt).exit_code == 5
    assert real_driver.log(attempt) == b"once\nend\n"


def test_a_command_runs_beside_a_task_with_its_variables(real_driver):
    attempt = real_driver.run("echo up; sleep 600")
    real_driver.until_logged(attempt, b"up")
    script = "wc -c; echo $MUSTER_JOB >&2; exit 4"

    code, out, err = real_driver.execute(attempt, "sh", "-c", script, stdin=[b"x" * 200_000] * 3)
    missing = real_driver.execute(attempt, "no-such-program")
    typed = [Resize(100, 30), b"sleep 0.5; stty size; exit 6\n"]
    terminal = real_driver.execute(attempt, "sh", stdin=typed, tty=True)

    assert (code, out.strip(), err.decode()) == (4, b"600000", f"{attempt.job}\n")
    assert missing[0] == 127
    assert terminal[0] == 6
    assert b"30 100\r\n" in terminal[1]
