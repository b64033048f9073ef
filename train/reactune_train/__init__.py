"""Trains a student on chat examples, and writes its adapter and the merged model."""
