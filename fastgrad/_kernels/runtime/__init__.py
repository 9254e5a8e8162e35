"""The thread pool, the allocator, instruction-set selection and array metadata."""
