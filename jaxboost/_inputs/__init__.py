"""Reading and checking users' data, on the host.

To accept a new type of X, add a case to `tables.as_table`, which turns it into one of the four that the
rest reads: a source, a frame, an array or a SciPy CSC matrix. `schema.infer` then reads training data, and
`Schema.read` reads new data in the same way.
"""
