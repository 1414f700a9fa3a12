"""One module for each suite. Its `cases(settings)` yields each case's name with a function that runs it."""

SUITES = (
    "overhead",
    "inner_product",
    "kinds",
    "rnn",
    "attention",
    "conv_stacks",
    "resnet",
    "minilm",
    "networks",
    "first_call",
    "new_shapes",
    "sentences",
    "generation",
    "mlp",
    "training",
    "int8",
    "precision",
    "memory",
    "scaling",
    "shared_cores",
)
