"""Grouping the nodes that a back end takes."""

from graphq.passes.partition.functions import Partition

__all__ = ["Partition"]
