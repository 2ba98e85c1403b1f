"""Thin adapters that put `Analyzer` behind other programs."""
