"""Finding what a classifier leans on, without group labels. Numpy, scipy and scikit-learn only."""
