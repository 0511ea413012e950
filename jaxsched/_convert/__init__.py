"""Other frameworks' settings as schedules of the catalogue."""
