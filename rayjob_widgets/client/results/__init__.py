"""What comes back from a job: its report, its files and its value."""
