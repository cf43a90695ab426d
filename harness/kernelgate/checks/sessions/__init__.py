"""Runs the project's code on a real or virtual GPU, and turns the record into findings."""
