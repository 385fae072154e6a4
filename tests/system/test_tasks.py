"""`parallel` gives what a plain loop would, whichever thread is faster."""

import signal
import sys
import threading

import pytest

from gpu_setup.system import process, tasks


def test_results_keep_their_order():
    last_is_done = threading.Event()

    def work(number):
        if number == 3:
            last_is_done.set()
        assert last_is_done.wait(20)
        return number

    assert tasks.parallel(work, range(4)) == [0, 1, 2, 3]


def test_the_error_is_that_of_the_first_item_to_fail_and_not_of_the_quickest():
    second_has_failed = threading.Event()

    def first():
        second_has_failed.wait(20)
        tasks.pause(0.2)
        raise KeyError

    def second():
        second_has_failed.set()
        raise ValueError

    with pytest.raises(KeyError):
        tasks.together(first, second)


@pytest.mark.parametrize("stop", [KeyError, KeyboardInterrupt])
def test_a_failure_or_ctrl_c_ends_the_commands_that_run_beside_it(tmp_path, stop, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    began, ended = tmp_path / "began", []

    def stopping():
        while not began.exists():
            tasks.pause(0.01)
        if stop is KeyError:
            raise KeyError
        signal.raise_signal(signal.SIGINT)

    def sleeping(_):
        try:
            process.run([sys.executable, "-c", f"import time; open({str(began)!r}, 'w'); time.sleep(600)"], 600)
        finally:
            ended.append(sys.exc_info()[0])

    with pytest.raises(stop):
        tasks.together(stopping, lambda: tasks.parallel(sleeping, range(2)))
    assert ended and set(ended) == {tasks.Cancelled}
