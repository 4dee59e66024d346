"""Compiled scoring of new rows: `arrange` a model once, then `score` any batch."""
