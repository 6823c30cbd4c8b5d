"""PyTorch, which runs exported programs."""

from paritop.formats.description import Runtime, StartCost

PYTORCH = Runtime(
    name="torch",
    title="PyTorch",
    backend="paritop.backends.pytorch.backend",
    package="torch",
    extra="torch",
    start_cost=StartCost.HEAVY,
    takes_users_python=True,
)
