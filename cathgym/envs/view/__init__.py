"""What moves in the picture besides the devices: the table, and the patient."""
