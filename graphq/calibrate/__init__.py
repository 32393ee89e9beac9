"""Statistics of the values that a model computes, and the choice of their ranges."""
