"""Scoring a network while it trains."""
