"""The exception that tells a user's mistake from a fault of ours."""


class UserError(ValueError):
    """Bad input, a bad setting or a failure in the user's own code. Its message is one line that names the cause."""
