import sys

from kdstore.cli import main

sys.exit(main())
