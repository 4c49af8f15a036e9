"""Classification metrics, confidence intervals and paired tests."""
