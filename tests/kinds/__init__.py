"""test_<kind>.py has a test named after each pass of that kind, and the kind's known answers, edges and faults.

The other test files hold what spans the kinds. `cases` draws requests, `reference` has their formulas, and `harness`
runs every kernel that a descriptor offers against those.
"""
