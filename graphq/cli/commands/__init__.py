"""One module a subcommand, holding a click command of the same name."""
