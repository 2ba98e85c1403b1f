class StainsegError(ValueError):
    """An error that the user can fix. Its message is one line that names the input, the cause and the remedy."""
