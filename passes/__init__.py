"""The built-in passes, one family a package. They use nothing that your own passes cannot."""
