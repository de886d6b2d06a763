"""Names for new nodes and values."""


def fresh_name(wanted: str, taken: set[str]) -> str:
    """`wanted`, with a number if it is taken. The result is added to `taken`."""
    name, number = wanted, 0
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name
