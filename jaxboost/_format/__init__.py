"""The saved file: its bytes, its values and its writing. `_core.names` lists the classes in it."""
