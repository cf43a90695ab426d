"""Turns a project into one wheel per target, outside its sources and its environment."""
