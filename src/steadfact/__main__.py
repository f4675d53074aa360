"""python -m steadfact"""

from steadfact.cli.entry_point import run

run()
