"""Schedules as plain data and as files."""
