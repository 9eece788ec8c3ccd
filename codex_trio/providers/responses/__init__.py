"""The Responses API: `history` writes it, `reply` reads it, `model` joins them."""
