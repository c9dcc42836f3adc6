"""Importing, hashing and shipping a user's own objective or metric."""
