"""From the tips of single frames to a track."""
