"""Batches of schedules, and running work over them."""
