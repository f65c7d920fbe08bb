from stockroom import stock

from tests.cases import suite

boxes = suite(stock.boxes, 13, 2)
is_low = suite(stock.is_low, 5, True)
free_places = suite(stock.free_places, 45, 0)
aisle = suite(stock.aisle, 10, 1)
to_order = suite(stock.to_order, 38, 6)
to_inspect = suite(stock.to_inspect, 7, 1)
days_to_ship = suite(stock.days_to_ship, 101, 5)
for_sale = suite(stock.for_sale, 3, 2)
