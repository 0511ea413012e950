"""`Schedule`, the field rules and float32-safe arithmetic. Imports nothing else of ours."""
