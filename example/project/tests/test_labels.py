from stockroom import labels

from tests.cases import suite

price = suite(labels.price, 105, "1.05")
quantity = suite(labels.quantity, 1, "1 item")
weight = suite(labels.weight, 500, "0.5 kg")
pickup_time = suite(labels.pickup_time, 12, "12:00")
sku = suite(labels.sku, 42, "S00042")
availability = suite(labels.availability, 0, "Sold out")
total = suite(labels.total, 1200, "$1,200")
badge = suite(labels.badge, 120, "99+")
