"""Count what is in stock."""


def boxes(items):
    return items // 12


def is_low(items):
    return items < 5


def free_places(items):
    return 40 - items


def aisle(shelf):
    return shelf // 10 + 1


def to_order(items):
    return 40 - items


def to_inspect(items):
    return items // 20


def days_to_ship(items):
    return 2


def for_sale(items):
    return items
