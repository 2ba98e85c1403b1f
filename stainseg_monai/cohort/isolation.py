"""Do a run's work in a child process, so that a decoder that crashes takes only its own input with it."""

import _thread
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from logging.handlers import QueueHandler
from typing import IO, Any

from stainseg_monai.analysis.tiling import map_in_order
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.process import tune_process
from stainseg_monai.io.dicom.privacy import silence_dicom_libraries

# multiprocessing would import the caller's main module again, which for a bundle means all of MONAI.
_START = (
    "import pickle, signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    f"sys.path[:] = pickle.load(sys.stdin.buffer); from {__name__} import serve; serve()"
)
_SECONDS_TO_CLEAN_UP = 10


class Crash(Exception):
    """The child process died. The message says how."""


class InProcess:
    """Calls a function on `work` and each of some items, on threads of this process."""

    survives_crashes = False

    def __init__(self, work: Any) -> None:
        self._work = work

    def map(self, function: Callable, items: Sequence, threads: int = 1) -> Generator[Any, None, None]:
        """Yield `function(work, item)` for each item, in order."""
        return map_in_order(lambda item: function(self._work, item), items, min(threads, len(items) or 1))

    def close(self) -> None:
        """There is nothing to stop."""


class ChildProcess(InProcess):
    """The same in a child process, which is started anew after a crash. Everything must be picklable."""

    survives_crashes = True

    def __init__(self, work: Any) -> None:
        self._pickled_work = pickle.dumps(work)
        if b"__main__" in self._pickled_work:
            raise pickle.PicklingError("the child cannot import what the main script defines")
        self._process: subprocess.Popen | None = None

    def map(self, function: Callable, items: Sequence, threads: int = 1) -> Generator[Any, None, None]:
        """Yield `function(work, item)` for each item, in order, or a `Crash` for one that kills the process."""
        done = alone_until = 0
        while done < len(items):
            share, count = (items[done:alone_until], 1) if done < alone_until else (items[done:], threads)
            try:
                for result in self._call(function, share, count):
                    done += 1
                    yield result
            except Crash as crash:
                if count == 1:
                    done += 1
                    yield crash
                else:  # any of the items under way may be the cause, so they are tried again one at a time
                    alone_until = done + threads + 2

    def close(self) -> None:
        """End the child, which stops what it is doing and removes its partial files."""
        if process := self._process:
            self._process = None
            try:
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=_SECONDS_TO_CLEAN_UP)
            finally:
                process.kill()
                process.wait()

    def _call(self, function: Callable, items: Sequence, threads: int) -> Generator[Any, None, None]:
        request = pickle.dumps((function, items, threads))
        if self._process is None:
            command = [sys.executable, "-P", "-c", _START]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            request = pickle.dumps(sys.path) + pickle.dumps(self._pickled_work) + request
        process: Any = self._process
        try:
            process.stdin.write(request)
            process.stdin.flush()
            for _ in items:
                yield _next_result(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            self.close()
            status = process.returncode
            raise Crash(signal.strsignal(-status) if status < 0 else f"exit status {status}") from None


def _next_result(pipe: IO[bytes]) -> Any:
    while isinstance(message := pickle.load(pipe), logging.LogRecord):
        if (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
            logger.handle(message)
    if isinstance(message, Exception):
        raise message
    return message


class _Replies(QueueHandler):
    """The child's pipe to its parent, for results and for log records."""

    def __init__(self) -> None:
        super().__init__(queue.SimpleQueue())
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # so that nothing that a library prints gets into the pipe

    def enqueue(self, record: object) -> None:
        with self.lock, suppress(BrokenPipeError):  # type: ignore[union-attr]
            self._pipe.write(pickle.dumps(record))
            self._pipe.flush()


def serve() -> None:
    """The child's main loop. It ends when the parent closes its end of the pipe, or dies."""
    replies, requests = _Replies(), queue.SimpleQueue[Any]()
    logging.basicConfig(handlers=[replies], format="%(message)s")
    logging.getLogger("stainseg_monai").setLevel(logging.DEBUG)  # the parent's levels decide
    warnings.filterwarnings("ignore", module="PIL")  # its faults reach the user as our one line
    tune_process()
    silence_dicom_libraries()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
        here = InProcess(pickle.loads(requests.get()))
        for request in iter(requests.get, None):
            with closing(here.map(*request)) as results:
                for result in results:
                    replies.enqueue(result)
    except Exception as error:
        replies.enqueue(error if isinstance(error, StainsegError) else StainsegError(f"the run failed ({error!r})"))
    finally:
        os._exit(0)


def _read_requests(requests: queue.SimpleQueue) -> None:
    try:
        with suppress(EOFError):
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
    finally:
        _thread.interrupt_main(signal.SIGTERM)
        requests.put(None)
