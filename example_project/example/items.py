from dataclasses import dataclass
from decimal import Decimal


@dataclass
class Product:
    url: str
    name: str
    category: str
    price: Decimal
    in_stock: bool
    description: str
