"""Faults that have an HTTP status of their own."""

from stainseg_monai.core.errors import StainsegError


class NotFound(StainsegError):
    """The request names something that the server does not have."""


class Conflict(StainsegError):
    """The request is sound, but not in the server's present state."""
