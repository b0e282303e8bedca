"""What users, the service and the engine agree on: options, results and errors."""
