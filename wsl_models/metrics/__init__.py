"""Mergeable counts that know no model."""
