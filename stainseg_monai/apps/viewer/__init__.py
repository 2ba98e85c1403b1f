"""The slide viewer: the server behind `stainseg view`, and the parts that the Label server shares with it."""
