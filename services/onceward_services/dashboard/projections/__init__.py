"""The figures: Faust folds the outcome topics into an index that can be thrown away."""
