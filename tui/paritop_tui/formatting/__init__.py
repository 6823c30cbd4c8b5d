"""Names, figures and verdicts as text, for the commands, the reports and the dashboard alike."""
