"""Putting things right: a move is planned, shown to a person, and then carried out."""
