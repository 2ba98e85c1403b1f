"""A pool of worker processes that is safe to start from any program.

`multiprocessing` is not used. It imports the caller's main script again, which runs a script that has no main guard
and, for a bundle, imports all of MONAI. Its executor also fails every call once a single worker has died.
"""

import gc
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from stainseg_monai.core.parallel import Outcome, Pool
from stainseg_monai.core.worker_main import READER_THREAD, Failure, private_pipe, serve

_START = (
    "import pickle, signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"import {serve.__module__} as worker; worker.serve_standard_streams()"
)
_SECONDS_TO_CLEAN_UP = 10
_SECONDS_FOR_THREADS_TO_END = 0.02
_PIPE_BYTES = 256 * 2**10


class Crash(Exception):
    """A worker process died. The message says how."""


def can_fork() -> bool:
    """Whether a fork is safe, which it is on Linux while no other thread can hold a lock.

    A server and the thread pools of numerical libraries rule it out. So does PyTorch, since CUDA survives no fork.
    """
    names = [thread.name for thread in threading.enumerate() if thread is not threading.current_thread()]
    is_alone = names in ([], [READER_THREAD])  # that one only waits, on a pipe of its own
    if sys.platform != "linux" or not is_alone or "torch" in sys.modules:
        return False
    deadline = time.monotonic() + _SECONDS_FOR_THREADS_TO_END  # a thread outlives its `join` by a moment
    with suppress(OSError):
        while time.monotonic() < deadline:
            if len(list(Path("/proc/self/task").iterdir())) == 1 + len(names):
                return True
            time.sleep(0.001)
    return False


class ProcessPool(Pool):
    """Calls functions in `size` processes, each on a state of its own. Functions, arguments and results are pickled.

    Workers are forked where that is safe, since they then start at once and share the libraries' memory. Otherwise each
    is a fresh interpreter, started when it is first needed. They ignore Ctrl-C, and end when this process does.

    Args:
        setup: makes a worker's state. A fork inherits it, and an interpreter gets it through cloudpickle.
        size: the number of workers.
        retries: how often a call whose worker dies is given to a new one, before it raises `Crash`.
        cleans_up: whether a call that is cut short gets a `KeyboardInterrupt` and time to remove its files.
    """

    def __init__(self, setup: Callable[[], Any], size: int, retries: int = 0, cleans_up: bool = False) -> None:
        self._setup, self.size, self._retries, self._cleans_up = setup, size, retries, cleans_up
        self._workers: list[_Worker] = []
        self._idle = queue.LifoQueue[_Worker | None]()  # the last used is the warmest
        self._lock, self._is_closed, self._warned = threading.Lock(), False, set[str]()
        # Each of these threads waits for one worker. Those that it starts inherit its deafness to Ctrl-C.
        self._callers = ThreadPoolExecutor(size, initializer=_block_ctrl_c)
        try:
            with suppress(OSError):  # past a limit on processes or memory
                for _ in range(size if can_fork() else 0):
                    self._workers.append(_Worker.forked(setup, cleans_up))
        except BaseException:
            self.close()
            raise
        for worker in [None] * (size - len(self._workers)) + self._workers:
            self._idle.put(worker)

    def submit(self, function: Callable[..., Outcome], *args: Any) -> Future[Outcome]:
        return self._callers.submit(self._call, function, args)

    def close(self) -> None:
        """End the workers, whatever they are doing."""
        with self._lock:
            self._is_closed = True
        self._callers.shutdown(wait=False, cancel_futures=True)
        deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
        try:
            for worker in self._workers if self._cleans_up else ():
                worker.hang_up()
            for worker in self._workers if self._cleans_up else ():
                worker.wait(max(0, deadline - time.monotonic()))
        finally:
            for worker in self._workers:
                worker.kill()
            self._callers.shutdown()
            for worker in self._workers:
                worker.close()

    @cached_property
    def _greeting(self) -> bytes:
        import cloudpickle

        return pickle.dumps(sys.path) + pickle.dumps((cloudpickle.dumps(self._setup), self._cleans_up))

    def _call(self, function: Callable[..., Outcome], args: tuple) -> Outcome:
        request = pickle.dumps((function, args), pickle.HIGHEST_PROTOCOL)
        worker, crashes = self._idle.get(), 0
        try:
            while True:
                worker = worker or self._spawn()
                try:
                    return worker.call(request, self._log)
                except Crash:
                    worker, crashes = None, crashes + 1
                    if crashes > self._retries:
                        raise
        finally:
            self._idle.put(worker)

    def _spawn(self) -> "_Worker":
        with self._lock:
            if self._is_closed:
                raise Crash("the pool was closed")
            self._workers.append(worker := _Worker.spawned(self._greeting))
        return worker

    def _log(self, record: logging.LogRecord) -> None:
        """A warning that several workers give is shown once."""
        if record.levelno == logging.WARNING:
            with self._lock:
                if record.getMessage() in self._warned:
                    return
                self._warned.add(record.getMessage())
        if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
            logger.handle(record)


class _Worker:
    """The parent's hold on one process."""

    def __init__(self, process: Any, requests: IO[bytes], replies: IO[bytes], greeting: bytes = b"") -> None:
        self._process, self._requests, self._replies, self._greeting = process, requests, replies, greeting

    @classmethod
    def forked(cls, setup: Callable[[], Any], cleans_up: bool) -> "_Worker":
        import psutil

        requests, replies, its_requests, its_replies = _pipes()
        mask = _block_ctrl_c()
        try:
            if not (pid := os.fork()):
                try:
                    for number in signal.valid_signals():
                        if callable(signal.getsignal(number)):  # the program's handlers are not for its workers
                            signal.signal(number, signal.SIG_IGN)
                    gc.freeze()  # collecting the parent's objects would copy their pages, and flush their files
                    serve(private_pipe(its_requests, "rb"), private_pipe(its_replies, "wb"), setup, cleans_up)
                finally:
                    os._exit(1)
            return cls(psutil.Process(pid), requests, replies)
        finally:
            os.close(its_requests)
            os.close(its_replies)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @classmethod
    def spawned(cls, greeting: bytes) -> "_Worker":
        import psutil

        requests, replies, its_requests, its_replies = _pipes()
        try:
            hidden = getattr(subprocess, "CREATE_NO_WINDOW", 0) if sys.stderr is None else 0  # under pythonw.exe
            command = [sys.executable, "-P", "-c", _START]
            process = psutil.Popen(command, stdin=its_requests, stdout=its_replies, creationflags=hidden)
        finally:
            os.close(its_requests)
            os.close(its_replies)
        return cls(process, requests, replies, greeting)

    def call(self, request: bytes, log: Callable[[logging.LogRecord], None]) -> Any:
        try:
            self._requests.write(self._greeting + pickle.dumps(request, pickle.HIGHEST_PROTOCOL))
            self._requests.flush()
            self._greeting = b""
            while isinstance(reply := pickle.load(self._replies), logging.LogRecord):
                log(reply)
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            status = self.wait(_SECONDS_TO_CLEAN_UP) or 0
            self.kill()
            self.close()
            raise Crash(signal.strsignal(-status) if status < 0 else f"exit status {status}") from None
        if isinstance(reply, Failure):
            raise reply.error
        return reply

    def hang_up(self) -> None:
        with suppress(OSError):
            self._requests.close()

    def wait(self, seconds: float | None) -> int | None:
        import psutil

        with suppress(psutil.Error):
            return self._process.wait(seconds)
        return None

    def kill(self) -> None:
        import psutil

        with suppress(psutil.Error):
            self._process.kill()

    def close(self) -> None:
        self.hang_up()
        self._replies.close()
        self.wait(None)


def _block_ctrl_c() -> set:
    """For this thread and the processes that it starts. Returns the signals that were blocked before."""
    return signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]) if hasattr(signal, "pthread_sigmask") else set()


def _pipes() -> tuple[IO[bytes], IO[bytes], int, int]:
    """The parent's ends of the pipes for requests and for replies, and the descriptors of the worker's ends."""
    (its_requests, requests), (replies, its_replies) = os.pipe(), os.pipe()
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # a tile's outputs then pass in a few reads
            for descriptor in (requests, replies):
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return private_pipe(requests, "wb"), private_pipe(replies, "rb"), its_requests, its_replies
