"""What operators lower to: values, primitives, and the builder that emits them as steps."""
