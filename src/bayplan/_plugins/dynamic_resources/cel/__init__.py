"""Device selectors, in Kubernetes' dialect of CEL. Importing this needs the extra `dra`."""
