"""The engines that serve a model, and the code that starts and stops them."""
