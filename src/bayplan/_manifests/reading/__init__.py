"""Every object of the input, by kind and name, still as it was given."""
