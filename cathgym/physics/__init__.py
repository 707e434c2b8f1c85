"""Two engines for a guidewire in a catheter, behind one protocol."""
