import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def make(*words, env=None, **variables):
    """As a user would, and not as part of the make that runs the tests. All that it prints is in `stdout`."""
    own = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    command = ["make", *words, *(f"{name}={value}" for name, value in variables.items())]
    return subprocess.run(
        command,
        cwd=ROOT,
        env=own | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=280,
    )
