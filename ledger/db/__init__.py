"""Connections, transactions and the schema, alike on PostgreSQL and SQLite."""
