"""Engines on other machines, reached through their OpenAI routes and given the same fit as a local model."""
