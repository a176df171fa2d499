"""A log as rows on a terminal's screen, to filter and search."""
