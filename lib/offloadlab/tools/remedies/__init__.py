"""Finds the rewrites that a plan's own refusals, faults and costs call for, and tries each on its target."""
