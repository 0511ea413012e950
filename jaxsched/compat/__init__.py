"""Other libraries' schedule constructors, under their own names."""
