"""Each learner states a problem, calls a solver, and returns a model."""
