"""`python -m tensorgrove`"""

import sys

from tensorgrove._cli import main

if __name__ == "__main__":
    sys.exit(main())
