"""The Chat Completions API: `history` writes it, `reply` reads it, `model` joins them."""
