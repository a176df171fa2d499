"""The pane that streams a log."""
