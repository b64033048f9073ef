"""Tools and checkers of the bundled examples. They use only the public interface."""
