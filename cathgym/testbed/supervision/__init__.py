"""What the supervisor compares, and what it allows."""
