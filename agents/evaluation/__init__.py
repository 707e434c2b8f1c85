"""Measuring policies and trackers."""
