"""The quadratic programme behind every SVM. Read `problem`, `solve`, `blocks` and `steps`, in that order."""
