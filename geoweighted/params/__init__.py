"""The one declaration of each option, from which its validation, docstring and flag are made.

Nothing here imports a numerical library at import time, so ``geoweighted --help`` stays fast.
"""
