from live_traffic import stall

__all__ = ["stall"]
