"""`onceward demo`: real processes and a real HTTP supplier, which leave nothing behind."""
