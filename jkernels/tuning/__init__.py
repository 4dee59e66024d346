"""Choosing hyperparameters: by gradient, by cross-validation, and by closed-form criteria."""
