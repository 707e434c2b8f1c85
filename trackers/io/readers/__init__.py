"""A reader for each kind of input. `sources` chooses among them."""
