"""A GPU's stream and memory, whoever made it. The vendors' drivers are in the back ends."""
