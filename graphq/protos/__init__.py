"""Code generated from the schemas in `protos/`."""
