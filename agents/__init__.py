"""Training, policy files, baselines, evaluation and the noise study."""
