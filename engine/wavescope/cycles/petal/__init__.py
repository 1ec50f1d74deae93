"""The call stacks of a Calyx trace, after Petal."""
