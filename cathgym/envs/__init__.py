"""The environments, and what they share: the task, the observation and the noise model."""
