"""From one frame's maps to the devices' tips."""
