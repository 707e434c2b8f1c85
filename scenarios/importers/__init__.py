"""Users' anatomy as scenarios."""
