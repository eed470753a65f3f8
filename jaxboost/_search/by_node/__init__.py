"""The search for a CPU, which takes a node at a time, so that its work follows the node's rows."""
