"""The kernel for expressions.

`kernel` sorts and merges the axes (`space`) and picks a schedule: `elementwise`, `rows` or `columns`. `formula` and
`variant` say what each pass computes. The schedules are written with `walk`, `scope` and `folds`.
"""
