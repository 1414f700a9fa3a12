"""What is computed: memory descriptors, attributes, and one declaration for each primitive kind."""
