"""Teach a model a lab's own classes from a few clicks, and leave its outlines exactly as they are."""
