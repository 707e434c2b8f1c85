"""The 3-D engine."""
