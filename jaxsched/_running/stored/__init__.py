"""The folder in which a sweep or a study saves its results."""
