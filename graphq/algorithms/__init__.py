"""The quantizer's arithmetic on NumPy arrays. Nothing here sees a graph."""
