"""Training, evaluation and labelling of segmenters."""
