"""What a change did to the tests: which ones it touched, and whether they still mean the same."""
