"""Estimates of the Hessian, and the policy that picks and renews one."""
