"""The release's number, here so that no layer has to import the top of the package for it."""

__version__ = "0.4.0"
