"""Installs what a project needs, apart from the user's Python environment."""
