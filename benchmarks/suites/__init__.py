"""One module for each suite.

Each has CASES, its default cases; BUNDLED, those for when there is no folder of data; and
`run(cases, options)`, which prints a table and returns whether all went well.
"""
