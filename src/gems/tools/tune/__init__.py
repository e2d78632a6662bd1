"""`gems tune`, and the decorator that lets a user's own kernel use what it stores."""
