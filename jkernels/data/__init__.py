"""Reading rows, labels and frames, and deciding how many digits they need."""
