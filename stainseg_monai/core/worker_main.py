"""What runs in a worker process: it answers its parent's requests, and ends when the parent does."""

import _thread
import logging
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn

from stainseg_monai.core.process import importing, keep_large_arrays, tune_process

READER_THREAD = "stainseg-requests"
_pipes: set[IO[bytes]] = set()


class Failure(NamedTuple):
    """The reply to a request that raised an error."""

    error: Exception


def private_pipe(descriptor: int, mode: str) -> IO[bytes]:
    """Open one end of a pipe that forks must not inherit, since the other end would not see this process go."""
    _pipes.difference_update([pipe for pipe in list(_pipes) if pipe.closed])
    _pipes.add(pipe := os.fdopen(descriptor, mode))
    return pipe


def _drop_private_pipes() -> None:
    # The descriptors stay taken, because the file objects that own them live on.
    with Path(os.devnull).open("r+b") as nothing:
        for pipe in _pipes:
            with suppress(ValueError, OSError):
                os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _drop_private_pipes() if _pipes else None)


class _Replies(QueueHandler):
    """The pipe to the parent, for results and for log records."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__(queue.SimpleQueue())
        self._pipe = pipe

    def enqueue(self, record: object) -> None:
        message = pickle.dumps(record, pickle.HIGHEST_PROTOCOL)
        with self.lock, suppress(BrokenPipeError):  # type: ignore[union-attr]
            self._pipe.write(message)
            self._pipe.flush()


def serve_standard_streams() -> NoReturn:
    """The entry point of a fresh interpreter, whose first message says how to make its state."""
    replies = os.dup(1)
    os.dup2(2, 1)  # so that nothing that a library prints gets into the pipe
    pickled_setup, cleans_up = pickle.load(sys.stdin.buffer)
    logging.getLogger("stainseg_monai").setLevel(logging.DEBUG)  # the parent's levels decide
    _pipes.add(sys.stdin.buffer)
    serve(sys.stdin.buffer, private_pipe(replies, "wb"), lambda: pickle.loads(pickled_setup)(), cleans_up)


def serve(requests: IO[bytes], replies: IO[bytes], setup: Callable[[], Any], cleans_up: bool) -> NoReturn:
    """Answer each request `(function, args)` with `function(state, *args)`, where `setup` makes the state."""
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler if cleans_up else signal.SIG_DFL)
        handler, waiting = _Replies(replies), queue.SimpleQueue[bytes | None]()
        logging.root.handlers = [handler]
        own_logger = logging.getLogger("stainseg_monai")
        own_logger.handlers, own_logger.propagate = [], True
        warnings.filterwarnings("ignore", module="PIL")  # its faults reach the user as our one line
        threading.Thread(None, _read_requests, READER_THREAD, (requests, waiting, cleans_up), daemon=True).start()
        tune_process()
        keep_large_arrays()
        state = None
        for request in iter(waiting.get, None):
            try:
                if state is None:
                    with importing():
                        state = setup()
                function, args = pickle.loads(request)
                handler.enqueue(function(state, *args))
            except Exception as error:
                handler.enqueue(Failure(_portable(error)))
    finally:
        os._exit(0)


def _read_requests(pipe: IO[bytes], waiting: queue.SimpleQueue, cleans_up: bool) -> None:
    """It reads on while a request is worked on, so that it sees at once when the parent closes the pipe or dies."""
    try:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                waiting.put(pickle.load(pipe))
    finally:
        if not cleans_up:
            os._exit(0)
        _thread.interrupt_main(signal.SIGTERM)
        waiting.put(None)


def _portable(error: Exception) -> Exception:
    """The error, or a stand-in if it cannot be pickled, with its traceback as a note."""
    note = "In a worker process:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(note)
    return error
