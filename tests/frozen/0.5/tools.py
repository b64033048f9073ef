def price(name: str) -> float:
    """Get a fruit's price.

    Args:
        name: the fruit
    """
    return {"fig": 3, "plum": 7, "kiwi": 5, "桃": 9}[name]
