"""Growing a tree on a CPU, with each node's rows kept together."""

from jaxboost.learners.tree.by_node.conditions import carries_root, grows_by_node, is_worth_compiling
from jaxboost.learners.tree.by_node.growth import grow_by_node
from jaxboost.learners.tree.by_node.root import CarriedRoot

__all__ = ["CarriedRoot", "carries_root", "grow_by_node", "grows_by_node", "is_worth_compiling"]
