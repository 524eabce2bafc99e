"""Receipts, actions, scopes and messages, with their canonical bytes and signatures. No I/O."""
