"""A tree that is being grown, as its kernels hand it to one another."""

from jax import Array

from jaxboost._core import PyTree, static
from jaxboost._search.by_node.level import Best, NodeLevel
from jaxboost.learners.tree.nodes import Nodes


class Growth(PyTree):
    """Arrays by node are indexed by the node's number."""

    nodes: Nodes
    level: NodeLevel
    best: Best
    pools: tuple[Array, ...]  # for each index, [slots, columns, bins, channels] histograms
    order: Array  # [rows]: the rows, with each node's together
    unsure: Array  # [rows]: room for those whose codes do not tell their side
    owner: Array  # [nodes]: the node that last had each label
    extent: Array  # [nodes, 2]: where a node's rows start and stop in `order`
    slot: Array  # [nodes]: the place of its histograms in the pools, or NONE
    unit: Array  # [nodes]: what a gain of 1 in its quantized scale is worth
    worth: Array  # what a weight of 1 in the task is worth
    span: Array  # for regression, the widest range of the targets of any output
    parents: Array  # the first node of the level above
    first: Array  # the first node of the level to split next
    end: Array  # one past its last
    slots_used: Array
    depth: Array
    is_stump: bool = static()
