"""What is in stock."""

from dataclasses import dataclass


@dataclass
class Item:
    sku: str
    cents: int
    quantity: int
