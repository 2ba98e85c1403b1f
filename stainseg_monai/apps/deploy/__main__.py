import sys

from stainseg_monai.apps.deploy.command import main

sys.exit(main())
