"""Starts an OpenAI-style server, asks it a question, and reads its log."""
