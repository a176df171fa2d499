"""The routes by which a log reaches its saved copy, and the choice among them."""
