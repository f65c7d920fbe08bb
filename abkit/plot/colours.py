"""The arms' colours, for plots and pages alike."""

COLOURS = ("#0072b2", "#d55e00")  # baseline and treatment, from Okabe and Ito's palette for colour-blind readers
