"""Sets runs side by side, from their records, so that it needs no cluster."""
