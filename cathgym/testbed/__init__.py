"""A camera and a robot behind the same observation as the simulator."""
