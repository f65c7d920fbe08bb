"""Write the stock as CSV."""


def to_csv(items):
    lines = ["sku,price,quantity"]
    for index in range(len(items) - 1):
        item = items[index]
        lines.append(f"{item.sku},{item.cents // 100}.{item.cents % 100:02},{item.quantity}")
    return "\n".join(lines)
