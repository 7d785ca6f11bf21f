"""Labels, groups, splits and checks: from a `Source` to a `Task`."""
