"""Print the Markdown tables of everything.py."""


def format_cell(value):
    """Format a float with three significant digits, or with no decimals from 100 up."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def print_row(*cells):
    print(f"| {' | '.join(map(format_cell, cells))} |", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print("|---" * len(names) + "|")
