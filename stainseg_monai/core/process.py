"""Settings of the whole process. Only our own commands apply them, never the library in someone else's program."""

from stainseg_monai.core.memory import keep_freed_memory


def tune_process() -> None:
    """Keep freed memory for the next tile, and turn off OpenCV's threads, since tiles already run in parallel."""
    import cv2

    keep_freed_memory()
    cv2.setNumThreads(1)
