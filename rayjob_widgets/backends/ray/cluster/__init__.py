"""What a Ray cluster's nodes have, and what runs on them."""
