"""The schedules that compute what the plain scan does, sooner."""
