"""Generated anatomy."""
