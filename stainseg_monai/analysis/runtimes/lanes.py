"""Carry tiles to a PyTorch device in batches and their results back, so that copies and computing overlap."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import torch

# Takes a batch of each of a tile's inputs on the device, and returns a list of outputs for each tile.
Step = Callable[..., list[list[torch.Tensor]]]

_LANES = 2  # one batch is copied or queued while the other is computed
_BATCH_PIXELS = 6_000_000


@dataclass(eq=False)
class _Request:
    step: Step
    inputs: list[torch.Tensor]
    outputs: Future[list[np.ndarray]] = field(default_factory=Future)

    def is_like(self, other: "_Request") -> bool:
        return self.step == other.step and [one.shape for one in self.inputs] == [one.shape for one in other.inputs]


class Lanes:
    """A lane is a thread with a CUDA stream, and carries one batch at a time. Any thread may call it.

    Tiles that arrive while every lane is busy form the next batches. A lane queues a batch's copies and kernels
    without waiting, and then sleeps once, until the results are on the host. The threads outlive a slide because
    PyTorch keeps cuDNN's plans for each thread. On the CPU the same code runs, without streams or pinned memory.

    Args:
        device: where the steps run. Tensors that they share, such as weights, must be there already.
        forms_batches: otherwise each tile travels alone.
    """

    def __init__(self, device: torch.device, forms_batches: bool = True) -> None:
        self._batch_pixels = _BATCH_PIXELS if forms_batches else 0
        self._device, self._is_cuda = device, device.type == "cuda"
        self._waiting: list[_Request] = []
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_LANES, "lane")
        self._streams: queue.SimpleQueue[torch.cuda.Stream | None] = queue.SimpleQueue()
        for _ in range(_LANES):
            self._streams.put(torch.cuda.Stream(device) if self._is_cuda else None)
        if self._is_cuda:
            torch.cuda.synchronize(device)  # these streams do not wait for the default one, which copied the weights

    def __call__(self, step: Step, rgb: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
        """The outputs of `step` for a tile's H×W×3 pixels and any other arrays, which all travel as uint8.

        Tiles share a batch if their steps and their shapes are equal.
        """
        request = _Request(step, [self._staged(array) for array in (rgb, *others)])
        with self._lock:
            self._waiting.append(request)
        self._threads.submit(self._carry_next_batch)
        return request.outputs.result()

    def _staged(self, array: np.ndarray) -> torch.Tensor:
        staged = torch.empty(array.shape, dtype=torch.uint8, pin_memory=self._is_cuda)
        np.copyto(staged.numpy(), array)
        return staged

    def _carry_next_batch(self) -> None:
        with self._lock:
            if not self._waiting:
                return  # an earlier batch took the tile along
            first = self._waiting[0]
            most = max(1, self._batch_pixels // max(1, first.inputs[0][..., 0].numel()))
            batch = list(filter(first.is_like, self._waiting))[:most]
            self._waiting = [request for request in self._waiting if request not in batch]
        self._carry(batch)

    def _carry(self, batch: list[_Request]) -> None:
        try:
            outputs = self._computed(batch)
        except BaseException as error:
            if len(batch) == 1:
                batch[0].outputs.set_exception(error)
                return
        else:
            for request, own in zip(batch, outputs, strict=True):
                request.outputs.set_result(own)
            return
        # Each tile may fit in memory alone. Only here has the error let go of the batch's tensors.
        for request in batch:
            self._carry([request])

    def _computed(self, batch: list[_Request]) -> list[list[np.ndarray]]:
        stream = self._streams.get()
        try:
            if stream is not None:
                torch.cuda.set_stream(stream)  # it stays set, as going back to card 0 would take memory on that card
            with torch.inference_mode():
                on_device = [[one.to(self._device, non_blocking=True) for one in request.inputs] for request in batch]
                computed = batch[0].step(*map(torch.stack, zip(*on_device, strict=True)))
                outputs = [list(map(self._to_host, own)) for own in computed]
                if stream is not None:
                    # A blocking event puts the thread to sleep, where any other wait would spin on a processor core.
                    stream.record_event(torch.cuda.Event(blocking=True)).synchronize()
                return [[output.numpy() for output in own] for own in outputs]
        finally:
            self._streams.put(stream)

    def _to_host(self, tensor: torch.Tensor) -> torch.Tensor:
        """Its values arrive later. PyTorch does not reuse the pinned memory of a copy that is under way."""
        on_host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=self._is_cuda)
        return on_host.copy_(tensor.contiguous(), non_blocking=True)
