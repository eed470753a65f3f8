"""Reading and checking users' data, on the host."""
