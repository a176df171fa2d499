"""Charts of metrics, and the leaderboard."""
