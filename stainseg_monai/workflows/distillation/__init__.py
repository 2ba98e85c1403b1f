"""The recipe of the shipped weights: a large labeller learns from all sets at once, and teaches the fast network."""
