"""Random labelled scenes and clips, on which the segmenter and the judge learn."""
