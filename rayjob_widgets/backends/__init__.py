"""The places where a job can run, behind one async protocol."""
