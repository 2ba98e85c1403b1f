"""Nuclei as maps, runs of pixels, outlines and measurements."""
