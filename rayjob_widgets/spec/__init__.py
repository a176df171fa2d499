"""What a job is: its description, checked, and its files, packed."""
