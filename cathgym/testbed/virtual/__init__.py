"""A simulated camera and robot, reached through the real drivers."""
