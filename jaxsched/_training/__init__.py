"""An optimizer wrapper whose state holds the schedule, the clock and the applied rate."""
