"""Work through items in parallel, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_SECONDS_PER_WAIT = 0.25


class Pool:
    """Calls functions on `state`, on `size` threads. A pool of one calls them at once, on the caller's thread."""

    def __init__(self, state: Any, size: int) -> None:
        self._state, self.size = state, size
        self._threads = ThreadPoolExecutor(size) if size > 1 else None

    def submit(self, function: Callable[..., Outcome], *args: Any) -> Future[Outcome]:
        """Start `function(state, *args)`."""
        if self._threads:
            return self._threads.submit(function, self._state, *args)
        done = Future[Outcome]()
        done.set_result(function(self._state, *args))
        return done

    def close(self) -> None:
        """Drop the calls that have not started, and wait for the others."""
        if self._threads:
            self._threads.shutdown(cancel_futures=True)


def first_done(calls: Collection[Future[Outcome]]) -> set[Future[Outcome]]:
    """Wait in short spells, since neither Ctrl-C on Windows nor a worker's order to stop ends a wait."""
    while not (done := wait(calls, _SECONDS_PER_WAIT, FIRST_COMPLETED).done):
        pass
    return done


def result_of(call: Future[Outcome]) -> Outcome:
    return (call if call.done() else first_done([call]).pop()).result()


def map_in_order(
    work: Callable[[Item], Outcome], items: Iterable[Item], workers: int
) -> Generator[Outcome, None, None]:
    """Like `Executor.map` on threads, but never more than a few outcomes ahead of the caller."""
    if workers == 1:
        yield from map(work, items)
        return
    pending: deque[Future[Outcome]] = deque()
    with closing(Pool(work, workers)) as pool:
        for item in items:
            pending.append(pool.submit(lambda work, item: work(item), item))
            if len(pending) > workers + 1:
                yield result_of(pending.popleft())
        while pending:
            yield result_of(pending.popleft())
