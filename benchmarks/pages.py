"""Put the tables of stored measurements into the pages of the docs."""

import re
from collections.abc import Mapping


def filled(page: str, tables: Mapping[str, str]) -> str:
    """Each table goes between `<!-- NAME -->` and `<!-- end -->`, or replaces the one below `<!-- table: NAME -->`."""
    for name, table in tables.items():
        between = rf"(?<=<!-- {name} -->\n\n)(?s:.*?)(?=\n\n<!-- end -->)"
        below = rf"(?<=<!-- table: {name} -->\n\n)\|.*(?:\n\|.*)*"
        parts = re.split(f"{between}|{below}", page)
        if len(parts) != 2:
            raise ValueError(f"The page needs one place for the table {name}, and has {len(parts) - 1}.")
        page = table.strip("\n").join(parts)
    return page
