import threading

from sphering.runtime.caching import cached_property


def test_one_instance_does_not_wait_for_another():
    both = threading.Barrier(2, timeout=30)

    class Slow:
        @cached_property
        def place(self):
            return both.wait()

    first, second = Slow(), Slow()
    other = threading.Thread(target=lambda: first.place)
    other.start()
    place = second.place
    other.join()
    assert (first.place, second.place) == (1 - place, place)
