"""Faults that have an HTTP status of their own."""

from stainseg_monai.apps.viewer.replies import NotFound
from stainseg_monai.core.errors import StainsegError

__all__ = ["Conflict", "NotFound"]


class Conflict(StainsegError):
    """The request is sound, but not in the server's present state."""
