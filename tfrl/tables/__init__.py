"""A user's table, and the one way in which its columns become observations. This package is internal."""
