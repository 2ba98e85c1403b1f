"""The package's templates. All text that goes into one is escaped."""

from contextlib import suppress
from functools import cache

import jinja2
from jinja2.bccache import Bucket


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Jinja's private folder among the temporary files, which spares each run and each worker the compiling."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def template(name: str) -> jinja2.Template:
    """`name` is a path within the package, such as `cohort/cohort.html.j2`."""
    loader = jinja2.PackageLoader("stainseg_monai", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    with suppress(OSError, RuntimeError):  # there may be no safe folder to write to
        environment.bytecode_cache = _CompiledTemplates()
    return environment.get_template(name)
