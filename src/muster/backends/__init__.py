"""Where tasks run. Outside this package, only `protocol`, `router` and `registry` know of them."""
