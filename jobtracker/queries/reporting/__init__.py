"""The sums behind `report`: what jobs were allocated over a period, and what they were measured to use of it."""
