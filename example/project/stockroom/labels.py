"""Print labels and receipts."""


def price(cents):
    return f"{cents // 100}.{cents % 100}"


def quantity(items):
    return f"{items} items"


def weight(grams):
    return f"{grams / 100} kg"


def pickup_time(hour):
    return f"{hour % 12}:00"


def sku(number):
    return f"S{number}"


def availability(items):
    return f"{items} left"


def total(dollars):
    return f"${dollars}"


def badge(orders):
    return str(orders)
