"""Benchmarks of jkernels beside its peers. Start with `python -m benchmarks --help`."""
