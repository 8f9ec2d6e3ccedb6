import sys

from hiwl_jax.cli import main

sys.exit(main())
