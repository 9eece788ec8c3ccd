"""The thread, as a tree of Trio scopes. `session.py` puts the parts together."""
