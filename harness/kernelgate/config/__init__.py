"""Reads the matrix file, using only the standard library, since a noxfile reads it too."""
