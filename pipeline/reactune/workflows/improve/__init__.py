"""Trains a student further where it fails, on a teacher's corrections or on a search's finds."""
