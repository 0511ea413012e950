"""The schedules and combinators, one family to a file."""
