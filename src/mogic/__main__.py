"""`python -m mogic`, which is also how `accelerate launch -m mogic` and `torchrun -m mogic` start it."""

from mogic.cli import main

main()
