"""Rewrites of a float model that change nothing but how well it quantizes."""

from graphq.passes.fidelity.equalization import EqualizeChannels
from graphq.passes.fidelity.outliers import MoveOutliers
from graphq.passes.fidelity.tokens import ScaleTokens

__all__ = ["EqualizeChannels", "MoveOutliers", "ScaleTokens"]
