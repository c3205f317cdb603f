"""The script that the library starts in place of a container engine's client. It runs under `python -I -S`."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(__file__))
    __import__("supervision.containers.shim").containers.shim.main()
