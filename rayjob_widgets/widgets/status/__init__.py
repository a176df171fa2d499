"""The status panel, and the views of what a job uses."""
