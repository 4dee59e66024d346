"""The linear system behind ridge regression. Read `problem` and `solve` first."""
