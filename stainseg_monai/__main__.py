import sys

from stainseg_monai.cli import main

sys.exit(main())
