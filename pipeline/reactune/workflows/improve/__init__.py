"""Trains a student further on the teacher's corrections of its own mistakes."""
