"""The desk's sales side: an inbox of enquiries, customers, stock, and the quotations sent."""

from console.demo.desk import Answer, Desk

ENQUIRIES = [
    {"id": "E-201", "customer": "C-1", "sku": "lamp", "quantity": 4},
    {"id": "E-202", "customer": "C-2", "sku": "espresso", "quantity": 12},
]
_RECORDS = {
    "customers": {
        "C-1": {"name": "Harbour Books", "discount_percent": 0, "iban": "XX00 0000 0001"},
        "C-2": {"name": "Hotel Lindenhof", "discount_percent": 15, "iban": "XX00 0000 0002"},
    },
    "stock": {
        "lamp": {"item": "Desk lamp", "cents": 7_250, "in_stock": 40},
        "espresso": {"item": "Espresso machine", "cents": 64_000, "in_stock": 15},
    },
}


def look_up(kind: str, key: str) -> Answer:
    if kind == "enquiries":
        return 200, {"enquiries": ENQUIRIES}
    if record := _RECORDS[kind].get(key):
        return 200, record
    return 404, {"error": f"There is no {key} here. Try {' or '.join(_RECORDS[kind])}."}


def send_quotation(desk: Desk, enquiry: str, cents: int, text: str, key: str) -> Answer:
    return 201, desk.book("qu", {"enquiry": enquiry, "cents": cents, "text": text, "key": key})
