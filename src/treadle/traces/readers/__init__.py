"""One module a format. Each has `read(source, intake)`, and states its model of demand in its docstring."""
