"""A pod goes where its bound volumes are, and where its other claims can be given one."""
