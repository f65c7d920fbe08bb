"""Print receipts."""


def line(item):
    return f"{item.sku}: {item.cents // 100}.{item.cents % 100:02}"


def total(items):
    cents = sum(item.cents for item in items)
    return f"Total: {cents // 100}.{cents % 100:02}"
