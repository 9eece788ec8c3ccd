"""A store that many workers share. Only `connections` imports psycopg."""

from .store import PostgresStore

__all__ = ["PostgresStore"]
