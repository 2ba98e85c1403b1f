class StainsegError(ValueError):
    """A fault that the user can mend. The message is one line: what, why and the remedy."""
