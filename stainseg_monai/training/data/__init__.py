"""Labelled fields, their splits, and the crops that training draws from them."""
