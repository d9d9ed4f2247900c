#!/usr/bin/env python3
from console.cli import main

if __name__ == "__main__":
    main()
