"""How tracker noise and image quality change success."""
