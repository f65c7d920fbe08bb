"""Run the agent and verify in one place. Nothing here knows the budget, the ledger or the plan."""
