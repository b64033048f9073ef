"""What is decided from the gateway's own traffic: thresholds, the live gate, and promotions."""
