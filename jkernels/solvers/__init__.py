"""Optimisation problems and linear systems on Gram matrices, each loop apart from its derivative."""
