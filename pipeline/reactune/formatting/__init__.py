"""Trajectories in, chat examples out: our own, or those of another trainer."""
