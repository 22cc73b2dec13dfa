"""Answers from the store. This path must feel instant, so it imports neither SQLModel nor pydantic."""
