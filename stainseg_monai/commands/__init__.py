"""The commands of `stainseg`. Options arrive as text, and each command imports what it needs, so help is quick."""
