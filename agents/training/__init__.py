"""Training policies with Stable-Baselines3."""
