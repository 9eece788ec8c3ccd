"""Adapters that live as long as a thread, or stand behind one of its Ops."""
