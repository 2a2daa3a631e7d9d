import itertools
import threading

import pytest
from semlink.runtime.support.threads import Ahead, Aside, results


def test_a_file_loses_nothing():
    with Ahead(range(500), 2) as ahead:
        assert list(ahead) == list(range(500))


def test_a_live_source_keeps_the_newest_and_counts_the_rest():
    drained = threading.Event()

    def items():
        yield from range(10)
        drained.set()

    with Ahead(items(), 3, live=True) as ahead:
        assert drained.wait(30)
        assert (list(ahead), ahead.dropped) == ([7, 8, 9], 7)


def test_an_error_arrives_after_the_items_before_it():
    seen = []
    with Ahead((6 // number for number in (1, 2, 0)), 5) as ahead, pytest.raises(ZeroDivisionError):
        seen.extend(ahead)
    assert seen == [6, 3]


def test_leaving_stops_an_endless_source():
    numbers = itertools.count()
    with Ahead(numbers, 2) as ahead:
        next(iter(ahead))
    assert next(numbers) <= 4


def test_work_aside_starts_unasked_on_another_thread_and_its_error_reaches_the_caller(two_cores):
    begun = threading.Event()

    def work():
        begun.set()
        return threading.current_thread()

    job = Aside(work)
    assert begun.wait(30)
    assert job.result() is not threading.current_thread()
    with pytest.raises(ZeroDivisionError):
        results([job, Aside(lambda: 1 / 0)])
