"""From a frame to probability maps."""
