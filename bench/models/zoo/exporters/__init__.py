"""A module for each family of models. Its `export(entry)` gives the graph, without any seeded weights."""
