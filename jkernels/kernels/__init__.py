"""Formulas and combinators. A kernel compares two examples, and knows nothing of data sets."""
