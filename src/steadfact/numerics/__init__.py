"""The batched solver loop, the backend policy, the compilation cache and linear algebra."""
