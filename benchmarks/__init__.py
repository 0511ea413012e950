"""Speed, measured side by side with the best fair peer."""
