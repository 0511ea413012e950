"""Arithmetic on steps, counts and rates that stays exact in float32."""
