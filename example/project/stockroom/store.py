"""Keep items by their SKU."""


class Store:
    def __init__(self, items=()):
        self.items = {item.sku: item for item in items}

    def take(self, sku, quantity):
        self.items[sku].quantity -= quantity
