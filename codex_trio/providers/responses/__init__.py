"""The Responses API: `history` and `request` write it, `reply` reads it, `model` joins them."""
