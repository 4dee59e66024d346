"""The one layer that tiles Gram matrices and budgets their memory."""
