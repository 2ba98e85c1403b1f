"""The runtimes that execute a network."""
