"""Centrelines and radii from a surface or a label volume."""
