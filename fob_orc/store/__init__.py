"""Tables, transactions and wake-ups, on SQLite or PostgreSQL. No rules."""
