"""The package's templates. All text that goes into one is escaped."""

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("stainseg_monai", ""), autoescape=True, undefined=jinja2.StrictUndefined
)


def template(name: str) -> jinja2.Template:
    """`name` is a path within the package, such as `cohort/cohort.html.j2`."""
    return _TEMPLATES.get_template(name)
