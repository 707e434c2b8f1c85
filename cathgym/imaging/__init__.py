"""X-ray and camera pictures of vessels and devices."""
