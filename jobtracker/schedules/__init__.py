"""Recurring jobs. `schedule/NAME` holds what was asked for, and `tick/NAME` each tick that has been dealt with."""
