"""The `jaxsched` command: argument parsing and printing, on top of the public API."""
