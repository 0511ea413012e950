"""The kinds of field that a schedule can declare."""
