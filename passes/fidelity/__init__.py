"""Rewrites of a float model that change nothing but how well it quantizes."""

from graphq.passes.fidelity.transforms import EqualizeChannels, MoveOutliers, ScaleTokens

__all__ = ["EqualizeChannels", "MoveOutliers", "ScaleTokens"]
