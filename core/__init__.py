"""What every layer shares: types, fields, predicates, casts, bad records, settings and errors."""
