"""Run all benchmarks, or the named groups: python -m tests.benchmarks [GROUP ...]"""

import sys
import warnings

from . import commands, defaults, edge_cases, extensions, manual, scaling, targets

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    groups = {}
    for module in (targets, scaling, commands, defaults, extensions, manual, edge_cases):
        groups |= module.GROUPS
    unknown_names = sorted(set(sys.argv[1:]) - set(groups))
    if unknown_names:
        sys.exit(f"Unknown group: {', '.join(unknown_names)}. Choose from {', '.join(groups)}.")
    print("| Job | Target or case | Measured |\n|---|---|---|")
    for name in sys.argv[1:] or groups:
        groups[name]()
