"""The script that supervises one job. The worker runs it under `python -I -S`, so it is small and outlives upgrades."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(__file__))
    __import__("supervision.main").main.main()
