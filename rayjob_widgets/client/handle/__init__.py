"""The parts of a job's async handle."""
