"""Frames in; tables, overlays and recordings out."""
